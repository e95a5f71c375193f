"""Ranked boxes for objects of any class, by a learned tree search, after Jie et al., "Tree-Structured Reinforcement
Learning for Sequential Object Localization" (NIPS 2016)."""
