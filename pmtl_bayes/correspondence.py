"""The mapping between two label sets: P(class of b | class of a), from the joint table of the training rows."""
