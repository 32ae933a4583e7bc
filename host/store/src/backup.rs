//! A backup is an SQLite database, whichever kind it was taken from. So one copy of rows serves
//! both directions, and a backup from an earlier release is brought up to date by the migrations.

use std::collections::HashMap;
use std::path::Path;

use hostler_model::environment::{Environment, Health};
use hostler_model::invalid;

use crate::database::{Location, copy_file};
use crate::rows::encode;
use crate::sql::{CHUNK, Db, Value, sql};
use crate::{Result, Store, Transaction};

/// These say who is running, and not what is wanted.
const LEFT_OUT: &str = "('servers', 'leases', '_sqlx_migrations')";

struct Table {
    name: String,
    /// A null of each column's type.
    columns: Vec<Value>,
    /// The place and name of each column of the primary key.
    key: Vec<(usize, String)>,
}

/// `db` is SQLite, with nothing in it but what the migrations make.
async fn tables(db: &mut Db) -> Result<Vec<Table>> {
    let select =
        format!("SELECT name FROM sqlite_schema WHERE type = 'table' AND name NOT IN {LEFT_OUT}");
    let mut tables = Vec::new();
    for name in sql(select).column::<String>(db).await? {
        let select =
            sql("SELECT name, type, pk FROM pragma_table_info($1) ORDER BY cid").bind(&name);
        let columns: Vec<(String, String, i64)> = select.rows(db).await?;
        let mut key: Vec<_> =
            columns.iter().enumerate().filter(|(_, (.., rank))| *rank > 0).collect();
        key.sort_by_key(|(_, (.., rank))| rank);
        let null = |(_, kind, _): &(_, String, _)| match kind.as_str() {
            "TEXT" => Value::Text(None),
            "BLOB" => Value::Bytes(None),
            "BOOLEAN" => Value::Truth(None),
            _ => Value::Number(None),
        };
        let key = key.into_iter().map(|(place, (name, ..))| (place, name.clone())).collect();
        tables.push(Table { name, columns: columns.iter().map(null).collect(), key });
    }
    Ok(tables)
}

/// Makes `to`'s table the same as `from`'s.
async fn copy(Table { name, columns, key }: &Table, from: &mut Db, to: &mut Db) -> Result<()> {
    sql(format!("DELETE FROM {name}")).execute(to).await?;
    let order = key.iter().map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", ");
    let mut after: Option<Vec<Value>> = None;
    loop {
        let mut select = sql(format!("SELECT * FROM {name}"));
        if let Some(after) = after {
            select.push(format!(" WHERE ({order}) > ")).push_list(after);
        }
        select.push(format!(" ORDER BY {order} LIMIT {CHUNK}"));
        let rows = select.table(from, columns).await?;
        let Some(last) = rows.last() else { return Ok(()) };
        after = Some(key.iter().map(|(place, _)| last[*place].clone()).collect());
        let mut insert = sql(format!("INSERT INTO {name}"));
        insert.push_rows(rows);
        insert.execute(to).await?;
    }
}

/// A backup that has been read, checked and brought up to date. Its file is left as it is.
pub struct Backup {
    store: Store,
    tables: Vec<Table>,
}

impl Backup {
    /// `scratch` is an empty folder.
    pub async fn open(file: &Path, scratch: &Path) -> Result<Self> {
        let (path, blank) =
            (scratch.join("backup.db"), Store::open(&scratch.join("blank.db")).await?);
        // The file's own names are not trusted to go into statements.
        let tables = tables(&mut blank.read().await?.db).await?;
        copy_file(file, &path).await?;
        let store = Store::open(Location::File(path)).await?;
        if store.read().await?.environments().await?.is_empty() {
            return Err(invalid!("it holds no environment, so it is no backup of Hostler's").into());
        }
        Ok(Self { store, tables })
    }
}

impl Store {
    /// Writes all that the database held at one moment to a new or empty file.
    pub async fn back_up(&self, file: &Path) -> Result<()> {
        let backup = Self::open(Location::File(file.into())).await?;
        let (mut from, mut to) = (self.read().await?.db, backup.write().await?.db);
        for table in tables(&mut to).await? {
            copy(&table, &mut from, &mut to).await?;
        }
        to.commit().await?;
        backup.shared.database.seal().await
    }

    /// Replaces all that the database holds, in one transaction, and gives the environments. Each
    /// is paused, and any loop that ran it is fenced off.
    pub async fn restore(&self, backup: &Backup) -> Result<Vec<String>> {
        let (mut from, mut writer) = (backup.store.read().await?.db, self.write().await?);
        let present = writer.environments().await?;
        for theirs in backup.store.read().await?.environments().await? {
            let is_other = |own: &&Environment| own.name == theirs.name && own.mark != theirs.mark;
            if let Some(Environment { name, .. }) = present.iter().find(is_other)
                && !writer.holds_nothing(name).await?
            {
                return Err(invalid!(
                    "environment {name} of the backup is another than the one here, whose instances would be \
                     lost from sight; destroy that first, or restore into an empty database"
                )
                .into());
            }
        }
        let counters: Vec<(String, i64)> =
            sql("SELECT name, value FROM counters").rows(&mut writer.db).await?;
        for table in &backup.tables {
            // A token that has been revoked since must not come back.
            if table.name != "tokens" || present.is_empty() {
                copy(table, &mut from, &mut writer.db).await?;
            }
        }
        // Ids are never reused.
        for (name, value) in counters {
            let update = sql("UPDATE counters SET value = $1 WHERE name = $2 AND value < $1");
            update.bind(value).bind(name).execute(&mut writer.db).await?;
        }
        // One that is newer than the backup keeps its mark, so that its instances show as orphans.
        for Environment { name, provider, mark, .. } in
            present.iter().filter(|one| one.host.is_none())
        {
            let record = encode(&Environment::new(name, provider, mark.clone()))?;
            let insert =
                "INSERT INTO environments (name, record) VALUES ($1, $2) ON CONFLICT DO NOTHING";
            sql(insert).bind(name).bind(record).execute(&mut writer.db).await?;
        }

        let present: HashMap<_, _> = present.iter().map(|one| (&one.name, one)).collect();
        let names: Vec<_> = writer.environments().await?.into_iter().map(|one| one.name).collect();
        let mut order = Transaction::begin(self.clone(), writer, &names[0]).await?;
        order.ledger.take_order();
        for name in &names {
            order.move_order_to(name).await?;
            let environment = &mut order.ledger.environment;
            if let Some(present) = present.get(name) {
                environment.epoch = environment.epoch.max(present.epoch);
                environment.containers_added =
                    environment.containers_added.max(present.containers_added);
                environment.uses_volumes |= present.uses_volumes;
            }
            environment.epoch += 1;
            environment.host_paused = true;
            (environment.paused, environment.health) = (true, Health::Connecting(None));
            order.ledger.note_environment("restored from a backup, and paused");
        }
        order.commit().await.map(|_| names)
    }
}
