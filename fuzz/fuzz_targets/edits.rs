//! Edits and encodings. The input is `oldText`, `newText` and the file, separated by the byte 0x1f.
#![no_main]

use grantfs::testing::{Document, Edit, apply_edits, decode_start, decode_text, hunks};

libfuzzer_sys::fuzz_target!(|input: &[u8]| {
    let [old, new, file] = input.splitn(3, |byte| *byte == 0x1f).collect::<Vec<_>>()[..] else {
        return;
    };
    for encoding in [
        encoding_rs::UTF_8,
        encoding_rs::UTF_16LE,
        encoding_rs::SHIFT_JIS,
    ] {
        if let Some((text, used)) = decode_start(file, old.len(), encoding) {
            assert_eq!(decode_text(&file[..used], encoding), Some(text));
        }
    }
    let Ok(document) = Document::decode(file.to_vec()) else {
        return;
    };
    assert_eq!(
        document.encode(document.text.clone()).as_deref(),
        Ok(file),
        "decoding must lose nothing"
    );

    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let change = Edit {
        old: old.to_string(),
        new: new.to_string(),
        all: input.len() % 2 == 0,
    };
    let Ok(edited) = apply_edits(&document.text, std::slice::from_ref(&change), 1 << 20) else {
        return;
    };
    assert_eq!(
        hunks(&document.text, &edited).is_empty(),
        document.text == edited
    );

    // Where line ends and a BOM play no part, an exact match must behave as plain replacement does.
    let Ok(text) = std::str::from_utf8(&document.text) else {
        return;
    };
    if !old.is_empty()
        && text.contains(&*old)
        && ![text, &old, &new]
            .iter()
            .any(|each| each.contains(['\r', '\u{feff}']))
    {
        assert_eq!(edited, text.replace(&*old, &new).into_bytes());
    }
});
