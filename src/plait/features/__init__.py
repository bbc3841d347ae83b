"""Features and their scorers: strings become 64-bit hashes, templates combine them, and a `Scorer` weighs them."""
