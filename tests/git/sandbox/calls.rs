//! Everyday commands, locks, objects and new repositories.
