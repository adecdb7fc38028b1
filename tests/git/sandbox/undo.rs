//! Undo of refs, the index, stashes and worktrees.
