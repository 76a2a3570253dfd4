"""Naive Bayes, and the tree-augmented network that relaxes its independence assumption."""
