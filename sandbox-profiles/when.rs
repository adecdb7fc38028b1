//! Compiles a rule's `when`. A tag that never holds would silently drop its rule, or after `!`
//! always apply it, so each profile may use only the tags that its process can have.

fn tags_of(profile: &str) -> &'static str {
    match profile {
        "worker" | "gate" => "read list watch create write delete rename folder file privileged",
        "server" => "command net signal_scope runtime scratch",
        "command" => "net signal_scope program",
        "supervisor" => "read list create write delete rename folder",
        "coordinator" => "socket runtime session undone locks command",
        "gc" => "state",
        "reaper" => "scratch",
        _ => "",
    }
}

fn constant(profile: &str, tag: &str) -> Result<String, String> {
    let known = format!("debug {}", tags_of(profile));
    if !known.split_whitespace().any(|each| each == tag) {
        return Err(format!(
            "{profile}.toml: {tag:?} is not one of this profile's tags: {known}"
        ));
    }
    Ok(format!("Tags::{}", tag.to_uppercase()))
}

/// The Rust expression for a `When`.
pub fn compile(profile: &str, when: &str) -> Result<String, String> {
    let mut terms = Vec::new();
    for term in when.split_whitespace() {
        if let Some(absent) = term.strip_prefix('!') {
            terms.push(format!("Term::Not({})", constant(profile, absent)?));
            continue;
        }
        let mut tags = Vec::new();
        for tag in term.split('|') {
            tags.push(constant(profile, tag)?);
        }
        terms.push(format!("Term::AnyOf(&[{}])", tags.join(", ")));
    }
    Ok(format!("When(&[{}])", terms.join(", ")))
}
