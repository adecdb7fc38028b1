//! The index, and commands that would write a hidden or protected file.
