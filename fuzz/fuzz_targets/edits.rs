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
    let names = [
        None,
        Some(encoding_rs::SHIFT_JIS),
        Some(encoding_rs::GB18030),
        Some(encoding_rs::BIG5),
        Some(encoding_rs::UTF_16BE),
    ];
    let Ok(mut document) = Document::decode(file.to_vec(), names[input.len() % names.len()]) else {
        return;
    };
    assert_eq!(
        document.encode().as_deref(),
        Ok(file),
        "decoding must lose nothing"
    );
    let before = document.text.clone();

    let (old, new) = (String::from_utf8_lossy(old), String::from_utf8_lossy(new));
    let change = Edit {
        old: old.to_string(),
        new: new.to_string(),
        all: input.len() % 2 == 0,
    };
    if apply_edits(&mut document, &[change], 1 << 20).is_err() {
        return;
    }
    // It may refuse the new text, but must not panic.
    let _ = document.encode();
    let edited = document.text;
    assert_eq!(hunks(&before, &edited).is_empty(), before == edited);

    // Where line ends and a BOM play no part, an exact match must behave as plain replacement does.
    let Ok(text) = std::str::from_utf8(&before) else {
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
