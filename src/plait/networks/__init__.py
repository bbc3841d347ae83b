"""Plain Markov random fields, as factor graphs: by named variables, or on a grid."""
