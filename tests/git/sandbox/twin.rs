//! Command lines give the same result confined as unconfined.
