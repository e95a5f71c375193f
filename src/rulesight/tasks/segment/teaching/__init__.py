"""The user's labels, dots, clicks and counts enter, and what a model should find in those images leaves. No torch.

`feedback` reads them, and scores a model by them. `candidates` gathers the rival objects that an image may hold. From
those, `answers` chooses the partition that the feedback rewards most, and `clicks` corrects a result at once.
"""
