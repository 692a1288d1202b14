fn main() -> std::process::ExitCode {
    redoferry::run(|| redoferry::one_role(redoferry_queue::Role::Apply))
}
