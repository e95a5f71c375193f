"""The stages of training, one file each. A stage prepares its data, and hands a learner to the engine."""
