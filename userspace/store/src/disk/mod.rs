//! The state file: one redb database. Every call here blocks, so none runs on a worker.

mod idempotency;
mod journal;
mod usage;

use std::{
    fs::{File, TryLockError},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use parking_lot::Mutex;
use redb::{
    Database, ReadTransaction, ReadableDatabase, ReadableTable, TableDefinition, WriteTransaction,
    backends::FileBackend,
};

pub(crate) use usage::PARTS;

use crate::{Error, FORMAT};

const META: TableDefinition<&str, u64> = TableDefinition::new("meta");
/// A record's key, to its JSON.
const RECORDS: TableDefinition<&str, &str> = TableDefinition::new("records");

/// Little is read twice, and the kernel caches the file anyway.
const CACHE_BYTES: usize = 1 << 20;

pub(crate) struct Disk {
    path: PathBuf,
    /// Kept so that the database can be opened again by a process that has given up root.
    file: File,
    /// One use at a time, so that nothing still holds a database that has to be reopened.
    database: Mutex<Option<Database>>,
    /// Unlike the database's own lock, this one also holds while it waits to be reopened.
    _claim: Claim,
}

/// A lock on the state folder.
struct Claim(File);

/// A number that the state file keeps about itself.
#[derive(Clone, Copy)]
pub(crate) enum Fact {
    Format,
    /// Drawn at random when the file is made.
    Id,
    /// The number of nodes in the fleet.
    Peers,
}

impl Disk {
    pub(crate) fn open(state_dir: &Path) -> Result<Self, Error> {
        let path = state_dir.join("state.redb");
        // Root may be opening this in a folder that another user can write to.
        let mut options = File::options();
        options.read(true).write(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW);
        let failed =
            |error: std::io::Error| Error::Disk { path: path.clone(), source: error.into() };
        let folder = File::open(state_dir).map_err(failed)?;
        folder.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => Error::InUse { path: path.clone() },
            TryLockError::Error(error) => failed(error),
        })?;
        let file = options.open(&path).map_err(failed)?;
        let disk = Self { path, file, database: Mutex::new(None), _claim: Claim(folder) };

        match disk.fact(Fact::Format)? {
            Some(FORMAT) => {}
            Some(found) => return Err(Error::Format { path: disk.path, found }),
            None => disk.write(|transaction| {
                let mut meta = transaction.open_table(META)?;
                meta.insert(Fact::Format.name(), FORMAT)?;
                meta.insert(Fact::Id.name(), fastrand::u64(..1 << 53))?;
                transaction.open_table(RECORDS)?;
                usage::create_tables(transaction)
            })?,
        }
        Ok(disk)
    }

    pub(crate) fn fact(&self, fact: Fact) -> Result<Option<u64>, Error> {
        self.read(|transaction| match transaction.open_table(META) {
            Err(redb::TableError::TableDoesNotExist(_)) => Ok(None),
            table => Ok(table?.get(fact.name())?.map(|number| number.value())),
        })
    }

    pub(crate) fn set_fact(&self, fact: Fact, number: u64) -> Result<(), Error> {
        self.write(|transaction| {
            Ok(transaction.open_table(META)?.insert(fact.name(), number).map(drop)?)
        })
    }

    pub(crate) fn records(&self) -> Result<Vec<(String, String)>, Error> {
        self.read(|transaction| {
            let table = transaction.open_table(RECORDS)?;
            let rows = table.iter()?.map(|row| {
                row.map(|(key, json)| (key.value().to_owned(), json.value().to_owned()))
            });
            Ok(rows.collect::<Result<_, _>>()?)
        })
    }

    /// Writes or, for `None`, removes records, all or none of them.
    pub(crate) fn save_records(&self, records: &[(String, Option<String>)]) -> Result<(), Error> {
        self.write(|transaction| {
            let mut table = transaction.open_table(RECORDS)?;
            for (key, json) in records {
                match json {
                    Some(json) => table.insert(key.as_str(), json.as_str())?,
                    None => table.remove(key.as_str())?,
                };
            }
            Ok(())
        })
    }

    fn read<R>(
        &self,
        work: impl FnOnce(&ReadTransaction) -> Result<R, redb::Error>,
    ) -> Result<R, Error> {
        self.with_database(|database| work(&database.begin_read()?))
    }

    fn write<R>(
        &self,
        work: impl FnOnce(&WriteTransaction) -> Result<R, redb::Error>,
    ) -> Result<R, Error> {
        self.with_database(|database| {
            let transaction = database.begin_write()?;
            let result = work(&transaction)?;
            transaction.commit()?;
            Ok(result)
        })
    }

    fn with_database<R>(
        &self,
        work: impl FnOnce(&Database) -> Result<R, redb::Error>,
    ) -> Result<R, Error> {
        let mut slot = self.database.lock();
        // After an I/O error, such as a full disk, redb refuses all work until it is reopened.
        // So the database goes back in its slot only when the work succeeds.
        let attempt = || {
            let database = match slot.take() {
                Some(database) => database,
                None => Database::builder()
                    .set_cache_size(CACHE_BYTES)
                    .create_with_backend(FileBackend::new(self.file.try_clone()?))?,
            };
            let result = work(&database)?;
            *slot = Some(database);
            Ok(result)
        };
        attempt().map_err(|source| match source {
            redb::Error::DatabaseAlreadyOpen => Error::InUse { path: self.path.clone() },
            redb::Error::Corrupted(_) => Error::Corrupt { path: self.path.clone(), source },
            redb::Error::Io(ref error) if error.kind() == std::io::ErrorKind::InvalidData => {
                Error::Corrupt { path: self.path.clone(), source }
            }
            source => Error::Disk { path: self.path.clone(), source },
        })
    }
}

impl Fact {
    fn name(self) -> &'static str {
        match self {
            Self::Format => "format",
            Self::Id => "id",
            Self::Peers => "peers",
        }
    }
}

/// A child process that is just being started shares the lock, so closing it is not enough.
impl Drop for Claim {
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
