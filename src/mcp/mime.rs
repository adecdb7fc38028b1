use crate::policy::AbsPath;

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
    let extension = path
        .as_path()
        .extension()
        .and_then(|extension| extension.to_str())
        .unwrap_or_default();
    let source = SOURCE_TYPES
        .iter()
        .find(|(known, _)| known.eq_ignore_ascii_case(extension));
    let guessed = || mime_guess::from_ext(extension).first_raw();
    source
        .map(|(_, mime)| *mime)
        .or_else(guessed)
        .unwrap_or("application/octet-stream")
}

/// Only the formats that hosts can show or play are typed; to them, anything else is plain bytes.
pub fn for_media(path: &AbsPath) -> &'static str {
    match by_extension(path) {
        known @ ("image/png" | "image/jpeg" | "image/gif" | "image/webp" | "image/bmp"
        | "image/svg+xml") => known,
        known @ ("audio/mpeg" | "audio/wav" | "audio/ogg" | "audio/flac") => known,
        _ => "application/octet-stream",
    }
}
