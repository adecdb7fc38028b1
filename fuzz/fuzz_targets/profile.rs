//! A profile is either understood or refused with its line, in text that is safe to print.
#![no_main]

use grantfs::testing::{PolicyBuilder, Profile, is_unsafe};

libfuzzer_sys::fuzz_target!(
    |bytes: &[u8]| match Profile::parse(bytes, "name", &["read_text_file"]) {
        Ok(profile) => profile.apply(&mut PolicyBuilder::default()),
        Err(message) => assert!(
            message.starts_with("name:") && !message.chars().any(is_unsafe),
            "{message:?}"
        ),
    }
);
