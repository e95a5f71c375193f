"""Parts of reinforcement learning that know nothing of any task."""
