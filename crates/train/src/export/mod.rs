//! A run's result for other tools.
