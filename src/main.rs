fn main() -> std::process::ExitCode {
    redoferry::run(redoferry::operator)
}
