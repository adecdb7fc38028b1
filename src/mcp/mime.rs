use crate::policy::AbsPath;

const MAX_SNIFFED_BYTES: usize = 64;

/// Source files that the common table gives no type, or the type of something else: `.ts` is also a video.
const SOURCE_TYPES: [(&str, &str); 6] = [
    ("py", "text/x-python"),
    ("ts", "text/x-typescript"),
    ("tsx", "text/x-typescript"),
    ("mts", "text/x-typescript"),
    ("go", "text/x-go"),
    ("java", "text/x-java"),
];

pub fn by_extension(path: &AbsPath) -> &'static str {
    let extension = path.as_path().extension().unwrap_or_default();
    let extension = extension.to_str().unwrap_or_default();
    for (known, mime_type) in SOURCE_TYPES {
        if known.eq_ignore_ascii_case(extension) {
            return mime_type;
        }
    }
    let guessed = mime_guess::from_ext(extension).first_raw();
    guessed.unwrap_or("application/octet-stream")
}

/// The type of a file with these bytes. A model's API refuses an image of any other type than the
/// four here, or of a wrong one, and then every later turn, so other images count as plain bytes.
pub fn for_media(bytes: &[u8]) -> &'static str {
    // This process is the trusted one, so the library sees too little to parse an archive.
    let start = &bytes[..bytes.len().min(MAX_SNIFFED_BYTES)];
    let has = |signature: &[u8]| start.starts_with(signature);
    // The library is content with a part of some signatures, which a text can start with.
    match infer::get(start).map_or("", |found| found.mime_type()) {
        "image/png" if has(b"\x89PNG\r\n\x1a\n") => "image/png",
        "image/jpeg" => "image/jpeg",
        "image/gif" if has(b"GIF87a") || has(b"GIF89a") => "image/gif",
        "image/webp" if has(b"RIFF") => "image/webp",
        "audio/mpeg" if !has(b"ID3") || matches!(start.get(3), Some(2..=4)) => "audio/mpeg",
        "audio/x-wav" => "audio/wav",
        "audio/ogg" | "audio/opus" => "audio/ogg",
        "audio/x-flac" => "audio/flac",
        "application/pdf" => "application/pdf",
        _ => "application/octet-stream",
    }
}
