//! Help, and the commands that control a live session.

mod control;
mod held_up;
mod help;
mod install;
