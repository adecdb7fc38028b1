//! The built-in patterns. They match the last components of a path, without the start-up cost of a
//! regex.

use std::collections::BTreeMap;

use super::path::{components, split_last};

/// Secrets. A pattern is in lower case, and has at most one `*`, at the start or the end of its
/// last component. One that starts with `~/` holds only in the home folder. Each also hides
/// the backups of what it matches.
#[rustfmt::skip]
pub const DENIED: &[&str] = &[
    ".env", ".env.*", ".netrc", ".git-credentials", ".git/credentials", ".pgpass", ".pypirc",
    ".ssh", ".gnupg", ".aws", ".azure", ".password-store",
    ".kube/config", ".docker/config.json", ".config/gcloud", ".config/gh/hosts.yml", ".cargo/credentials*",
    ".config/git/credentials", ".config/glab-cli/config.yml", ".config/hub", ".config/containers/auth.json",
    ".config/rclone/rclone.conf", ".config/doctl/config.yaml", ".config/sops/age", ".config/op",
    ".config/pypoetry/auth.toml", ".config/composer/auth.json", ".composer/auth.json", ".gem/credentials",
    ".terraform.d/credentials.tfrc.json", ".pulumi/credentials.json", ".vault-token", ".s3cfg",
    ".cache/huggingface/token", ".cache/huggingface/stored_tokens", ".huggingface/token", ".kaggle/kaggle.json",
    ".config/.wrangler/config", ".config/netlify/config.json", ".fly/config.yml", ".databrickscfg",
    ".local/share/keyrings", ".local/share/uv/credentials", ".local/share/com.vercel.cli/auth.json",
    "~/.npmrc", "~/.yarnrc", "~/.yarnrc.yml", "~/.bunfig.toml", "~/.config/pnpm/rc", "~/.bundle/config",
    "~/.m2/settings.xml", "~/.m2/settings-security.xml", "~/.gradle/gradle.properties",
    "~/.nuget/nuget/nuget.config", "~/.terraformrc", "~/.my.cnf", "~/.sentryclirc",
    ".claude/.credentials.json", ".codex/auth.json", ".codex/.credentials.json",
    ".gemini/oauth_creds.json", ".gemini/mcp-oauth-tokens*", ".gemini/a2a-oauth-tokens.json",
    ".gemini/gemini-credentials.json", ".qwen/oauth_creds.json", ".qwen/mcp-oauth-tokens*",
    ".config/cursor/auth.json", ".config/github-copilot", "~/.copilot/config.json",
    ".local/share/opencode/auth.json", ".local/share/opencode/mcp-auth.json", ".mcp-auth",
    "id_rsa", "id_dsa", "id_ecdsa", "id_ecdsa_sk", "id_ed25519", "id_ed25519_sk",
    "id_rsa_*", "id_rsa-*", "id_ecdsa_*", "id_ecdsa-*", "id_ed25519_*", "id_ed25519-*",
    "ssh_host_rsa_key", "ssh_host_dsa_key", "ssh_host_ecdsa_key", "ssh_host_ed25519_key",
    "*.pem", "*.key", "*.p12", "*.pfx", "*.ppk", "*.pkcs12", "*.jks", "*.keystore", "*.keytab",
    "*.kdbx", "*.psafe3", "*.keychain", "*.keychain-db", "*.ovpn", "secring.gpg",
    ".env-*", ".env_*", "*.env", ".flaskenv", ".envrc.local", ".envrc.private", ".dev.vars", ".dev.vars.*",
    ".secrets", ".secrets.toml", ".streamlit/secrets.toml", ".vault_pass", ".vault_pass.txt", ".vault-password",
    "*.tfstate", "*.kubeconfig", "*.publishsettings", "application_default_credentials.json",
    "client_secret.json", "client_secrets.json", "service-account-key.json", "serviceaccountkey.json",
    "_netrc", ".authinfo", ".htpasswd", ".dockercfg", ".boto", ".passwd-s3fs", ".mylogin.cnf", ".msmtprc",
    ".ftpconfig", ".remote-sync.json", "sftp-config.json", ".config/filezilla",
    ".bash_history", ".zsh_history", ".sh_history", ".python_history", ".node_repl_history", ".irb_history",
    ".mysql_history", ".psql_history", ".rediscli_history", ".local/share/fish/fish_history",
    "~/.mozilla/firefox", "~/.config/google-chrome", "~/.config/chromium", "~/.oci", "~/.dbt/profiles.yml",
];

/// Words that mark a file of variables as a template.
pub const TEMPLATES: &[&str] = &["example", "sample", "template", "dist", "tpl", "schema"];

/// Words that editors, tools and people add to the name of a copy.
#[rustfmt::skip]
pub const BACKUPS: &[&str] = &[
    "bak", "bk", "bkp", "backup", "old", "orig", "original", "prev", "save", "saved", "copy", "tmp", "temp",
    "new", "rej", "un", "kate", "dpkg", "rpmsave",
];

/// What another program runs later, outside any sandbox, and what widens a host's rights.
#[rustfmt::skip]
pub const PROTECTED: &[&str] = &[
    ".git", ".gitconfig", ".config/git", ".husky", ".githooks",
    ".profile", ".bashrc", ".bash_profile", ".bash_login", ".bash_logout", ".bash_aliases",
    ".zshrc", ".zshenv", ".zprofile", ".zlogin", ".zlogout", ".config/fish", ".envrc",
    ".config/autostart", ".config/systemd", ".config/environment.d",
    ".mcp.json", ".claude.json", "claude_desktop_config.json", ".agents/skills", ".agents/plugins",
    ".claude/settings.json", ".claude/settings.local.json", ".claude/hooks", ".claude/agents",
    ".claude/commands", ".claude/skills", ".claude/plugins", "~/.claude/shell-snapshots",
    ".codex/config.toml", ".codex/hooks.json", ".codex/hooks", ".codex/rules", ".codex/agents",
    ".codex/skills", ".codex/plugins", ".codex/environments", ".codex/*.config.toml",
    ".gemini/settings.json", ".gemini/policies", ".gemini/extensions", ".gemini/commands", ".gemini/hooks",
    ".gemini/agents", ".gemini/skills", ".gemini/trustedfolders.json", ".gemini/trusted_hooks.json",
    ".gemini/sandbox*", ".qwen/settings.json",
    ".cursor/mcp.json", ".cursor/hooks.json", ".cursor/hooks", ".cursor/cli.json", ".cursor/cli-config.json",
    ".cursor/sandbox.json", ".cursor/permissions.json", ".cursor/environment.json", ".cursor/worktrees.json",
    ".cursor/agents", ".cursor/skills", ".config/cursor/user", ".config/cursor/cli-config.json",
    ".github/hooks", ".github/agents", ".github/skills", ".github/mcp.json", ".github/copilot/settings*",
    "~/.copilot",
    ".vscode/mcp.json", ".vscode/settings.json", ".vscode/tasks.json", ".vscode/launch.json",
    "*.code-workspace", ".config/code/user", "~/.vscode/extensions", "~/.cursor/extensions",
    ".windsurf/hooks.json", ".codeium/windsurf/mcp_config.json", ".codeium/windsurf/hooks.json",
    ".zed/settings.json", ".zed/tasks.json", ".config/zed/settings.json", ".config/zed/tasks.json",
    ".roo/mcp.json", ".clinerules/hooks", ".kiro/settings", ".kiro/hooks", ".continue/mcpservers",
    "opencode.json", "opencode.jsonc", ".opencode/plugin*", ".opencode/tool*", ".config/opencode",
];

/// Folders whose subfolders a package manager fills.
pub const PACKAGE_FOLDERS: &[&str] = &[
    "node_modules",
    "bower_components",
    "site-packages",
    "dist-packages",
    "vendor",
    "third_party",
];

/// Whether a package manager keeps packages under this name while it works. npm moves `x` aside
/// to `.x-` and eight letters or digits.
fn is_staged(name: &[u8]) -> bool {
    let is_random =
        |word: &[u8], length| word.len() == length && word.iter().all(u8::is_ascii_alphanumeric);
    let last_word = memchr::memrchr(b'-', name).map(|dash| &name[dash + 1..]);
    matches!(name, b".staging" | b".vendor-staging" | b".ignored")
        || name.starts_with(b".ignored_")
        || last_word.is_some_and(|word| is_random(word, 8))
        || name
            .strip_prefix(b".tmp")
            .is_some_and(|word| is_random(word, 6))
}

/// The depth of the first installed package on the way to `folded`, looking below the depth
/// `start`.
pub fn package_depth(folded: &[u8], start: usize) -> Option<usize> {
    let names = || folded.split(|byte| *byte == b'/');
    let is_package = |(folder, name): (&[u8], &[u8])| {
        let is_named_as_one = !name.starts_with(b".") || name == b".pnpm" || is_staged(name);
        is_named_as_one && is_among(PACKAGE_FOLDERS, folder)
    };
    let pairs = names().zip(names().skip(1));
    Some(start + pairs.skip(start + 1).position(is_package)? + 2)
}

/// One built-in pattern, split at its last slash.
#[derive(Clone, Copy, Debug)]
pub struct Builtin {
    pub text: &'static str,
    parents: &'static [u8],
    last: &'static [u8],
}

/// A list of built-in patterns. Every name in a walk meets it, so they are grouped by how their
/// last component starts, or else by how it ends.
#[derive(Debug)]
pub struct Builtins {
    by_initial: BTreeMap<u8, Vec<Builtin>>,
    /// Those such as `*.pem`.
    by_final: BTreeMap<u8, Vec<Builtin>>,
    /// The home folder, folded.
    pub home: Option<Vec<u8>>,
    /// The backup of a secret is one too, whereas nothing runs the backup of a hook.
    covers_backups: bool,
}

impl Builtins {
    pub fn new(patterns: &[&'static str], home: Option<Vec<u8>>) -> Builtins {
        let mut by_initial: BTreeMap<u8, Vec<Builtin>> = BTreeMap::new();
        let mut by_final: BTreeMap<u8, Vec<Builtin>> = BTreeMap::new();
        for builtin in patterns.iter().copied().map(Builtin::new) {
            let group = match *builtin.last {
                [b'*', .., last] => by_final.entry(last),
                _ => by_initial.entry(builtin.last[0]),
            };
            group.or_default().push(builtin);
        }
        Builtins {
            by_initial,
            by_final,
            home,
            covers_backups: patterns != PROTECTED,
        }
    }

    pub fn all(&self) -> impl Iterator<Item = &Builtin> {
        let groups = self.by_initial.values().chain(self.by_final.values());
        groups.flatten()
    }

    /// `name`, and then what it may be a backup of, if that matters to these patterns.
    pub fn readings<'a>(&self, name: &'a [u8]) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let originals = self.covers_backups.then(|| originals(name));
        std::iter::once(name).chain(originals.into_iter().flatten())
    }

    /// The patterns that match the end of `folded`, an absolute path. Only its first reading that
    /// has any counts, so that one exception lifts a backup.
    pub fn matching(&self, folded: &[u8]) -> impl Iterator<Item = &'static str> {
        let (parents, name) = split_last(folded);
        let is_matched = |name: &&[u8]| self.matching_name(parents, name).next().is_some();
        let reading = self.readings(name).find(is_matched);
        reading
            .into_iter()
            .flat_map(move |name| self.matching_name(parents, name))
    }

    fn matching_name(&self, parents: &[u8], name: &[u8]) -> impl Iterator<Item = &'static str> {
        let starting = name.first().and_then(|byte| self.by_initial.get(byte));
        let ending = name.last().and_then(|byte| self.by_final.get(byte));
        let candidates = starting.into_iter().chain(ending).flatten();
        candidates
            .filter(move |builtin| builtin.matches(parents, name))
            .filter(move |builtin| self.holds_in(builtin, parents))
            .map(|builtin| builtin.text)
            .filter(move |text| !is_spared(text, name))
    }

    /// Those that a folded pattern spells out, as `certs/*.pem` and `ca.pem~` do `*.pem`.
    pub fn named_by(&self, pattern: &[u8]) -> Vec<&'static str> {
        let (parents, name) = split_last(pattern.strip_suffix(b"/").unwrap_or(pattern));
        let readings = self.readings(name);
        let named =
            readings.flat_map(|name| self.all().filter(move |each| each.matches(parents, name)));
        named.map(|builtin| builtin.text).collect()
    }

    /// A pattern that starts with `~/` holds only at its place in the home folder.
    fn holds_in(&self, builtin: &Builtin, folder: &[u8]) -> bool {
        if !builtin.text.starts_with("~/") {
            return true;
        }
        let Some(home) = &self.home else {
            return false;
        };
        let expected = components(home).chain(components(builtin.parents));
        expected.eq(components(folder))
    }
}

fn is_among(words: &[&str], word: &[u8]) -> bool {
    words.iter().any(|known| known.as_bytes() == word)
}

/// Splits `id_rsa.bak` into `id_rsa` and `bak`.
fn split_last_word(name: &[u8]) -> Option<(&[u8], &[u8])> {
    let position = name.iter().rposition(|byte| b".-_ ".contains(byte))?;
    Some((&name[..position], &name[position + 1..]))
}

/// Whether `name` holds no secret although `pattern` matches it: a template such as `.env.example`
/// or `sample.env`, a public key, or source code such as `id_rsa_test.go`.
pub fn is_spared(pattern: &str, name: &[u8]) -> bool {
    let marked = match pattern {
        ".env.*" | ".env-*" | ".env_*" | ".dev.vars.*" => name,
        "*.env" => name.strip_suffix(b".env").unwrap_or(name),
        _ => return pattern.starts_with("id_") && name.contains(&b'.'),
    };
    let word = split_last_word(marked).map_or(marked, |(_, word)| word);
    is_among(TEMPLATES, word)
}

/// `name` without the outermost mark of a backup or a swap file.
fn unmarked(name: &[u8]) -> Option<&[u8]> {
    if let [b'#', rest @ .., b'#'] | [rest @ .., b'~'] = name {
        return Some(rest);
    }
    let (rest, word) = split_last_word(name)?;
    let word = match word {
        [b'(', inner @ .., b')'] | [b'~', inner @ ..] => inner,
        word => word,
    };
    // What is left may be empty, as in `.1` and `a - copy`.
    let digits = word.iter().rev().take_while(|byte| byte.is_ascii_digit());
    let word = &word[..word.len() - digits.count()];
    let is_swap = matches!(word, [b's', b'w', b'g'..=b'p' | b'x']);
    (word.is_empty() || is_swap || is_among(BACKUPS, word)).then_some(rest)
}

/// The names of which `name`, which is folded, may be a backup or a swap file. The nearest is first.
pub fn originals(name: &[u8]) -> impl Iterator<Item = &[u8]> {
    let shorter = std::iter::successors(unmarked(name), |name| unmarked(name));
    // An editor puts a dot before the name of a swap file.
    shorter.flat_map(|name| std::iter::once(name).chain(name.strip_prefix(b".")))
}

impl Builtin {
    fn new(text: &'static str) -> Builtin {
        let (parents, last) = split_last(text.trim_start_matches("~/").as_bytes());
        Builtin {
            text,
            parents,
            last,
        }
    }

    /// What follows the folder `name` in this pattern, if it has such a folder.
    pub fn after_folder(&self, name: &[u8]) -> Option<&'static str> {
        let index = components(self.parents).position(|folder| folder == name)?;
        let text = self.text.trim_start_matches("~/");
        text.splitn(index + 2, '/').last()
    }

    fn matches(&self, parents: &[u8], name: &[u8]) -> bool {
        let name_matches = match self.last {
            [b'*', ending @ ..] => name.ends_with(ending),
            [start @ .., b'*'] => name.starts_with(start),
            whole => name == whole,
        };
        let mut above = components(parents).rev();
        let mut wanted = components(self.parents).rev();
        name_matches && wanted.all(|folder| above.next() == Some(folder))
    }
}
