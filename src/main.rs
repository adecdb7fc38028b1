fn main() -> std::process::ExitCode {
    grantfs::main()
}
