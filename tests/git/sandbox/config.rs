//! What a command sees of a repository's config, and what it may change.
