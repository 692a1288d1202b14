//! `check` and `check --sql` for the roles whose database is PostgreSQL.

use redoferry_common::config::{Config, Database, PostgresLogin};
use redoferry_common::{Error, Result, printable};
use redoferry_oracle::target::SourceDescription;
use redoferry_postgres::Requirement;
use redoferry_postgres::source::check_source;
use redoferry_postgres::target::check_target;
use redoferry_queue::{Role, Severity};

use super::script::Part;
use crate::roles::is_needed;

fn findings(login: &PostgresLogin, unmet: Vec<Requirement>) -> Vec<(Severity, Error)> {
    let message = format!("rows cross the network to {} in clear", login.host);
    let in_clear = login.is_in_clear().then(|| super::warning(message, "take `sslmode=disable` out of the URL"));
    unmet.iter().map(|requirement| (requirement.severity, requirement.to_error())).chain(in_clear).collect()
}

pub(super) fn source(config: &Config, login: &PostgresLogin) -> Result<Vec<(Severity, Error)>> {
    Ok(findings(login, check_source(config, login)?.unmet))
}

pub(super) fn target(
    config: &Config,
    login: &PostgresLogin,
    sources: &[SourceDescription],
) -> Result<Vec<(Severity, Error)>> {
    let by_policy = sources.iter().flat_map(|source| &source.schemas);
    let schemas = by_policy.flat_map(|(policy, schemas)| schemas.iter().map(|schema| (policy.as_str(), schema)));
    check_target(config, login, &Vec::from_iter(schemas)).map(|unmet| findings(login, unmet))
}

/// `None` if no role that is asked about has a PostgreSQL database.
pub(super) fn script(config: &Config, only: Option<Part>) -> Result<Option<Vec<String>>> {
    let parts =
        [(Part::Apply, Role::Apply, &config.apply.database), (Part::Capture, Role::Capture, &config.capture.database)];
    let wanted =
        parts.into_iter().filter(|(part, role, _)| is_needed(*role, config) && only.is_none_or(|it| it == *part));
    let (mut logins, mut has_oracle) = (Vec::new(), false);
    for (part, _, database) in wanted {
        match database {
            Some(Database::Postgres(login)) => logins.push((part, login)),
            other => has_oracle |= matches!(other, Some(Database::Oracle(_))),
        }
    }
    let Some((_, first)) = logins.first() else { return Ok(None) };
    if has_oracle
        || logins.iter().any(|(_, it)| (&it.host, it.port, &it.database) != (&first.host, first.port, &first.database))
    {
        return Err(Error::usage("capture and apply connect to different places, and each needs a script of its own")
            .fix("add `--role capture` or `--role apply`"));
    }
    let mut lines = vec![
        format!(
            "-- Redoferry node {}. Run this as a superuser in the database {}.",
            config.node,
            printable(&first.database)
        ),
        "-- A table that is busy is passed over, so that the application never queues behind this. Then run it again."
            .to_owned(),
        "SET lock_timeout = '2s';".to_owned(),
    ];
    for (part, login) in logins {
        let unmet = match part {
            Part::Apply => check_target(config, login, &[])?,
            Part::Capture => check_source(config, login)?.unmet,
        };
        for Requirement { cause, statements, advice, .. } in unmet {
            lines.extend([String::new(), format!("-- {}", printable(&cause))]);
            // A table must not enter the publication unless it has got its replica identity.
            let (first, last) = if statements.len() > 1 { (Some("BEGIN"), Some("COMMIT")) } else { (None, None) };
            lines.extend(
                first.into_iter().chain(statements.iter().map(String::as_str)).chain(last).map(|it| format!("{it};")),
            );
            lines.extend((!advice.is_empty()).then(|| format!("-- {}", printable(&advice))));
        }
    }
    Ok(Some(lines))
}
