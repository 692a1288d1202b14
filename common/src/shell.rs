//! Builds the commands that errors suggest, quoted so that an operator can paste them into a shell.

use std::borrow::Cow;

use crate::TableName;

/// Quotes any text as one word of a command line.
pub fn shell_word(text: &str) -> Cow<'_, str> {
    shlex::Quoter::new().allow_nul(true).quote(text).unwrap_or_default()
}

/// `redoferry mend --policy stock --to ship-7`, to be given at the origin.
pub fn route_command(action: &str, policy: &str, destination: &str) -> String {
    format!("redoferry {action} --policy {} --to {}", shell_word(policy), shell_word(destination))
}

/// The flag that means this table and no other.
pub fn table_flag(table: &TableName) -> String {
    format!("--table {}", shell_word(&table.quoted()))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;
    use crate::config::TablePattern;

    fn as_a_shell_reads(line: &str) -> Vec<String> {
        let output = Command::new("sh").arg("-c").arg(format!("printf '%s\\n' {line}")).output().unwrap();
        String::from_utf8(output.stdout).unwrap().lines().map(str::to_owned).collect()
    }

    #[test]
    fn a_pasted_command_means_the_names_that_it_was_made_from() {
        let words = as_a_shell_reads(&route_command("mend", "stock@船 7", "船 7"));
        assert_eq!(words, ["redoferry", "mend", "--policy", "stock@船 7", "--to", "船 7"]);
        for name in ["STOCK", "Stock", "O'BRIEN", "A$B", "X'; echo 'y", "A.B *"] {
            let table = TableName::new("APP", name);
            let [flag, value] = as_a_shell_reads(&table_flag(&table)).try_into().unwrap();
            assert_eq!((flag.as_str(), TablePattern::parse(&value).unwrap()), ("--table", TablePattern::exact(table)));
        }
    }
}
