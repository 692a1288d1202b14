//! What apply needs of a PostgreSQL target, for `redoferry check`.

use redoferry_apply::target::Table;
use redoferry_common::config::{Config, DdlMode, Policy, PostgresLogin, TableRule};
use redoferry_common::{Result, TableId, TableSchema, quoted};

use super::{ddl, layout, steps};
use crate::catalog::is_in_schema;
use crate::login::connect;
use crate::names::{sql_name, sql_table};
use crate::requirement::Requirement;
use crate::session::{Session, literal};

/// `sources` are the schemas that origins have described, each with the name of its policy.
pub fn check_target(
    config: &Config,
    login: &PostgresLogin,
    sources: &[(&str, &TableSchema)],
) -> Result<Vec<Requirement>> {
    let (session, user) = (&mut connect(login)?, &quoted(&login.user));
    let mut unmet = Vec::from_iter(may_create_in(session, "\"redoferry\"", user, "its control tables")?);
    for policy in config.routes_in().filter_map(|route| config.policy_named(&route.stream.policy)) {
        for rule in &policy.tables {
            unmet.extend(check_rule(session, policy, rule, user)?);
        }
        for (_, schema) in sources.iter().filter(|(name, _)| *name == policy.name) {
            let steps =
                Table::new(TableId(0), schema, policy, &[]).and_then(|table| ddl::fitting(session, None, &table));
            unmet.extend(steps.map_or_else(Some, |steps| steps::refusal(&steps)).map(Requirement::from));
        }
    }
    Ok(unmet)
}

fn may_create_in(session: &mut Session, schema: &str, user: &str, what: &str) -> Result<Option<Requirement>> {
    let query = format!(
        "SELECT coalesce(has_schema_privilege(it, 'CREATE') AND has_schema_privilege(it, 'USAGE'),
                         has_database_privilege(current_database(), 'CREATE')) FROM to_regnamespace({}) it",
        literal(schema)
    );
    let statements =
        [format!("CREATE SCHEMA IF NOT EXISTS {schema}"), format!("GRANT USAGE, CREATE ON SCHEMA {schema} TO {user}")];
    Ok((!session.is_true(&query)?)
        .then(|| Requirement::error(format!("apply may not create {what} in {schema}"), statements)))
}

fn check_rule(session: &mut Session, policy: &Policy, rule: &TableRule, user: &str) -> Result<Vec<Requirement>> {
    let (pattern, mut unmet) = (rule.target_pattern(), Vec::new());
    let (schema, may_create) = (sql_name(&pattern.name.owner), policy.create_tables || policy.ddl == DdlMode::Apply);
    let mut tables =
        layout::tables(session, &format!("NOT c.relispartition AND {}", is_in_schema(&pattern.name.owner)))?;
    tables.retain(|table| pattern.matches(&table.stream_name()));
    if may_create && (tables.is_empty() || pattern.is_wildcard()) {
        unmet.extend(may_create_in(session, &schema, user, "tables")?);
    } else if tables.is_empty() {
        let cause = format!("{}: the target has no table {}", rule.place, sql_table(&pattern.name));
        unmet.push(Requirement::error(cause, []).advising("create it, or set `create_tables = true`"));
    }
    for table in tables {
        let (name, rights) = (table.sql_name(), &table.role);
        if !rights.is_granted {
            let grants = [format!("USAGE ON SCHEMA {schema}"), format!("SELECT, INSERT, UPDATE, DELETE ON {name}")];
            unmet.push(Requirement::error(
                format!("apply may not write to {name}"),
                grants.map(|it| format!("GRANT {it} TO {user}")),
            ));
        }
        if rights.has_row_security {
            let cause = format!("row security hides rows of {name} from apply");
            unmet.push(Requirement::error(cause, [format!("ALTER ROLE {user} BYPASSRLS")]));
        }
        if !rights.is_owner && matches!(policy.ddl, DdlMode::Add | DdlMode::Apply) {
            let advice = "make this user a member of the role that owns it, or run that DDL by hand when status asks";
            unmet.push(Requirement::warning(
                format!("apply may not alter {name}, so a new column will hold the stream"),
                advice,
            ));
        }
        let fired = rights.triggers.iter().filter(|_| !policy.allow_triggers);
        unmet.extend(fired.map(|trigger| Requirement::from(layout::fires(&table, trigger))));
    }
    Ok(unmet)
}
