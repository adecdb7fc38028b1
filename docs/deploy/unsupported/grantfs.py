import platform


def main() -> str:
    """The script prints what this returns, and exits with 1."""
    here = f"{platform.system()} on {platform.machine()}"
    return f"grantfs: it needs Linux's Landlock and seccomp on x86_64 or aarch64; this is {here}"
