"""The statements about users and their privileges."""

from oralab.engine import containers, privileges
from oralab.engine.accounts import Account
from oralab.engine.scope import Context
from oralab.errors import OraError
from oralab.sql.partitions import StorageParser


class AccountDdl(StorageParser):
    def __init__(self, sql: str, context: Context) -> None:
        super().__init__(sql)
        self.context, self.session = context, context.session
        self.database = context.session.database

    def create_user(self) -> None:
        name = self.name()
        if not self.sees("IDENTIFIED BY"):
            raise self.error()
        if name in self.database.users:
            raise OraError(1920, f"user name '{name}' conflicts with another user or role name")
        if containers.is_common(name) != (containers.current(self.session) == containers.ROOT):
            raise OraError(65096, "invalid common user or role name")
        self.database.users[name] = Account("")
        self._account_clauses(name)

    def _account_clauses(self, user: str) -> None:
        account = self.database.users[user]
        while self.peek().kind != "end":
            if self.take("IDENTIFIED BY"):
                account.password = self.text_since(self.next().start).strip('"')
            elif self.take("ACCOUNT LOCK"):
                account.status = "LOCKED"
            elif self.take("ACCOUNT UNLOCK"):
                account.unlock()
            elif self.take("QUOTA UNLIMITED ON"):
                self.database.grants.add((user, "QUOTA", self.name()))
            elif self.take("SET CONTAINER_DATA"):
                containers.refuse_in_pdb(self.session)
                self.database.container_data.add(user)
            elif self.take("ADD CONTAINER_DATA") and user not in self.database.container_data:
                raise OraError(65060, "CONTAINER_DATA attribute is not set")
            else:
                self.next()

    def _grantee(self) -> str:
        privileges.demand(self.session, "GRANT ANY PRIVILEGE")
        if (name := self.name()) not in self.database.users:
            raise OraError(1917, f"user or role '{name}' does not exist")
        return name

    def grant(self, *, revokes: bool = False) -> None:
        known = (*privileges.SYSTEM, *privileges.ROLES, *privileges.ON_TABLES, "EXECUTE")
        granted = self.commas(lambda: self.expect(*known))
        on: object = None
        if self.take("ON"):
            name = self.qualified_name()
            if name.owner == "SYS":
                on = name.name.replace("V_$", "V$")
            else:
                table = self.session.table(name)
                if set(granted) - {"SELECT", "ALTER"}:
                    table.refuse_if_external()
                on = table.object_id
        self.expect("FROM" if revokes else "TO")
        user = self._grantee()
        if self.take("CONTAINER = ALL"):
            if containers.current(self.session) != containers.ROOT:
                raise OraError(65050, "Common DDLs only allowed in root")
        else:
            user = containers.grantee(self.session, user)
        named = {(user, privilege, on) for privilege in granted}
        grants = self.database.grants
        self.database.grants = grants - named if revokes else grants | named

    def alter_user(self) -> None:
        is_own = self.peek().text.strip('"') == self.session.username
        only_sets_password = self.peek(1).text == "IDENTIFIED" and self.peek(4).kind == "end"
        self._account_clauses(self.name() if is_own and only_sets_password else self._grantee())
