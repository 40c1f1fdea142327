"""Lightning Trainers, ranks and loggers: what generators and classifiers are fitted with."""
