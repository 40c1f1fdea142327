"""Processes, trainers and loggers: what generators and classifiers both run on."""
