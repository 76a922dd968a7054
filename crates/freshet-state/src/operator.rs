//! One operator's part of a task's state: declaring its tables, and evicting them.
//!
//! A table is known by its name: the operator's scope for it, its shape, and how many such came before it. Snapshots list
//! each name with its number and its eras. A restored table that is not declared again is deleted.

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use freshet_data::{Error, KeyGroups, Result};
use freshet_plan::proto::{Era, NodeMeasures, StateSnapshot, StateTable};

use crate::cache::{Cache, Home, Tally};
use crate::disk::Disk;
use crate::frozen::{Frozen, Target};
use crate::layout::{self, MAX_TABLES, Shape};
use crate::past::{Converter, Framing, Past};
use crate::task::Spill;
use crate::{Cells, Handle, Queue, RowLists, SortedMaps, StateConfig, Table, Values, Windows, lists, restore};

/// Makes the converter from an earlier form.
type Reform = dyn Fn(&[u8]) -> Result<Box<dyn Converter>>;

#[derive(Clone)]
pub struct OperatorState {
    part: Rc<Part>,
    scope: String,
    form: Option<(Rc<[u8]>, Rc<Reform>)>,
}

struct Part {
    id: u32,
    disk: Rc<Disk>,
    tables: RefCell<Vec<Declared>>,
    /// Until the first snapshot.
    restored: RefCell<Vec<StateTable>>,
    closed_until: RefCell<Vec<(KeyGroups, i64)>>,
    key_groups: KeyGroups,
    tally: Rc<Tally>,
}

struct Declared {
    listed: StateTable,
    table: Handle<dyn Spill>,
    /// Its size when last seen; a table cannot be looked at while its operator has it borrowed.
    size: usize,
}

/// A table that is about to be declared.
struct Entry {
    listed: StateTable,
    shape: Shape,
    ttl: Option<i64>,
    past: Option<Rc<Past>>,
}

impl OperatorState {
    pub(crate) fn open(id: u32, disk: Rc<Disk>, config: &StateConfig) -> Self {
        let closed = |snapshot: &StateSnapshot| Some((restore::key_groups(snapshot), *snapshot.closed_until.get(&id)?));
        let ours = |(groups, _): &(KeyGroups, i64)| groups.overlap(config.key_groups) > 0;
        // Every task takes the same snapshot's list, so that all number their tables alike.
        let listing = config.restore.iter().find(|snapshot| snapshot.operators.contains(&id));
        let restored = listing.iter().flat_map(|snapshot| &snapshot.tables).filter(|table| table.operator == id);
        let part = Part {
            id,
            disk,
            tables: RefCell::default(),
            restored: restored.cloned().collect::<Vec<_>>().into(),
            closed_until: config.restore.iter().filter_map(closed).filter(ours).collect::<Vec<_>>().into(),
            key_groups: config.key_groups,
            tally: Rc::default(),
        };
        Self { part: Rc::new(part), scope: String::new(), form: None }
    }

    /// The same state, for declaring tables that come and go together as the query is edited.
    #[must_use]
    pub fn named(&self, name: impl std::fmt::Display) -> Self {
        Self { scope: format!("{}{name}/", self.scope), ..self.clone() }
    }

    /// The same state, for declaring a table whose values have this form. `reform` is given each other form that the
    /// table has had.
    #[must_use]
    pub fn in_form(&self, form: &[u8], reform: impl Fn(&[u8]) -> Result<Box<dyn Converter>> + 'static) -> Self {
        Self { form: Some((form.into(), Rc::new(reform))), ..self.clone() }
    }

    pub fn table<V: Values>(&self, values: V, ttl: Option<Duration>) -> Result<Handle<Table<V>>> {
        let entry = self.entry("table", Shape::Keyed, ttl)?;
        let table = self.open_table(values, &entry, 0, Framing::Whole)?;
        Ok(self.declare(entry, table))
    }

    pub fn row_lists(&self, ttl: Option<Duration>) -> Result<Handle<RowLists>> {
        let entry = self.entry("lists", Shape::Keyed, ttl)?;
        let heads = self.open_table(Cells::default(), &entry, 0, Framing::Rows(lists::HEAD_BYTES))?;
        let pages = self.open_table(Cells::default(), &entry, 1, Framing::Rows(0))?;
        Ok(self.declare(entry, RowLists { heads, pages }))
    }

    pub fn sorted_maps(&self, ttl: Option<Duration>) -> Result<Handle<SortedMaps>> {
        let entry = self.entry("maps", Shape::Keyed, ttl)?;
        let heads = self.open_table(Cells::default(), &entry, 0, Framing::Map)?;
        let pages = self.open_table(Cells::default(), &entry, 1, Framing::Map)?;
        Ok(self.declare(entry, SortedMaps { heads, pages }))
    }

    pub fn windows<V: Values>(&self, values: V) -> Result<Handle<Windows<V>>> {
        self.expiring_windows(values, None)
    }

    pub fn expiring_windows<V: Values>(&self, values: V, ttl: Option<Duration>) -> Result<Handle<Windows<V>>> {
        let entry = self.entry("windows", Shape::Windowed, ttl)?;
        let windows = Windows::open(values, self.home(&entry, 0, Framing::Whole))?;
        Ok(self.declare(entry, windows))
    }

    pub fn queue(&self) -> Result<Handle<Queue>> {
        let entry = self.entry("queue", Shape::Queued, None)?;
        let queue = Queue::open(self.home(&entry, 0, Framing::Whole))?;
        Ok(self.declare(entry, queue))
    }

    /// Whether the restored checkpoint has a table in this scope.
    pub fn has_restored(&self) -> bool {
        self.part.restored.borrow().iter().any(|table| table.name.starts_with(&self.scope))
    }

    fn entry(&self, kind: &str, shape: Shape, ttl: Option<Duration>) -> Result<Entry> {
        let (declared, restored) = (self.part.tables.borrow(), self.part.restored.borrow());
        let kind = format!("{}{kind} ", self.scope);
        let name = format!("{kind}{}", declared.iter().filter(|table| table.listed.name.starts_with(&kind)).count());
        let mut listed = restored.iter().find(|table| table.name == name).cloned().unwrap_or_else(|| {
            let mut taken: Vec<_> =
                declared.iter().map(|table| &table.listed).chain(&*restored).map(|table| table.number).collect();
            taken.sort_unstable();
            taken.dedup();
            let number = (0..).zip(&taken).take_while(|(number, taken)| number == *taken).count() as u32;
            StateTable { operator: self.part.id, name, number, eras: Vec::new() }
        });
        if listed.number >= MAX_TABLES {
            return Err(Error::invalid(format!("an operator needs more than {MAX_TABLES} state tables")));
        }
        let ttl = ttl.map(|ttl| i64::try_from(ttl.as_millis()).unwrap_or(i64::MAX));
        let form = self.form.as_ref().map_or(&[][..], |(form, _)| form);
        if listed.eras.last().is_none_or(|last| last.form != form || last.ttl_ms != ttl) {
            listed.eras.push(Era { form: form.to_vec(), ttl_ms: ttl, since_ms: self.part.disk.now() });
        }
        let converter = |era: &Era| {
            let reform = self.form.as_ref().filter(|_| era.form != form);
            reform.map(|(_, reform)| reform(&era.form).map(RefCell::new)).transpose()
        };
        let converters: Vec<_> = listed.eras.iter().map(converter).collect::<Result<_>>()?;
        let past = (converters.len() > 1).then(|| Rc::new(Past { eras: Arc::from(&listed.eras[..]), converters }));
        Ok(Entry { listed, shape, ttl, past })
    }

    fn home(&self, entry: &Entry, part: u8, framing: Framing) -> Home {
        let prefix = layout::table_prefix(self.part.id, entry.shape, entry.listed.number, part);
        entry.past.iter().for_each(|past| self.part.disk.calendar().add(&prefix, past.eras.clone()));
        let (disk, tally) = (self.part.disk.clone(), self.part.tally.clone());
        Home { disk, prefix, ttl: entry.ttl, past: entry.past.clone(), framing, tally }
    }

    fn open_table<V: Values>(&self, values: V, entry: &Entry, part: u8, framing: Framing) -> Result<Table<V>> {
        let home = self.home(entry, part, framing);
        let on_disk = home.disk.first_key(&home.prefix, &[])?.is_some();
        Ok(Table { values, cache: Cache::new(home, on_disk) })
    }

    fn declare<T: Spill + 'static>(&self, entry: Entry, table: T) -> Handle<T> {
        let table = Rc::new(RefCell::new(table));
        self.part.tables.borrow_mut().push(Declared { listed: entry.listed, table: table.clone(), size: 0 });
        table
    }

    /// Freezes its tables, and lists them in `snapshot`.
    pub(crate) fn freeze(&self, target: Target, frozen: &mut Vec<Frozen>, snapshot: &mut StateSnapshot) {
        let (id, tables) = (self.part.id, self.part.tables.borrow());
        let is_gone = |old: &StateTable| tables.iter().all(|table| table.listed.name != old.name);
        for gone in self.part.restored.take().into_iter().filter(is_gone) {
            for shape in [Shape::Keyed, Shape::Windowed, Shape::Queued] {
                let [heads, pages] = [0, 1].map(|part| layout::table_prefix(id, shape, gone.number, part));
                self.part.disk.delete_range(heads.to_vec(), layout::after(&pages));
            }
        }
        for declared in tables.iter() {
            declared.table.borrow_mut().freeze(target, frozen);
            snapshot.tables.push(declared.listed.clone());
        }
        if !tables.is_empty() {
            snapshot.operators.push(id);
            snapshot.closed_until.extend(self.part.closed_until.borrow().iter().map(|&(_, time)| (id, time)));
        }
    }

    /// Takes `count` numbers, and returns the first. They rise for each key, through restores and rescales too.
    pub fn sequence(&self, count: usize) -> u64 {
        self.part.disk.sequence(count)
    }

    /// How far windows have closed. Just after a restore, that can differ between key groups.
    pub fn closed_until(&self) -> Vec<(KeyGroups, i64)> {
        self.part.closed_until.borrow().clone()
    }

    pub fn set_closed_until(&self, time: i64) {
        *self.part.closed_until.borrow_mut() = vec![(self.part.key_groups, time)];
    }

    /// Sets the clock by which the task's entries expire.
    pub fn set_now(&self, now: i64) {
        self.part.disk.set_now(now);
    }

    /// Reports the tables' sizes to the budget, and returns their sum.
    pub fn cached_bytes(&self) -> usize {
        let (mut before, mut after) = (0, 0);
        for declared in self.part.tables.borrow_mut().iter_mut() {
            before += declared.size;
            declared.size = declared.table.try_borrow().map_or(declared.size, |table| table.size());
            after += declared.size;
        }
        self.part.disk.budget().update(before, after);
        after
    }

    /// Fills in what there is to say of state. No table may be borrowed.
    pub fn measure(&self, node: &mut NodeMeasures) {
        let tally = &self.part.tally;
        node.state_bytes = self.cached_bytes() as u64;
        node.state_keys = self.part.tables.borrow().iter().map(|own| own.table.borrow().keys_held() as u64).sum();
        (node.state_lookups, node.state_misses) = (tally.lookups.get(), tally.misses.get());
        (node.evictions, node.evicted_bytes) = (tally.evictions.get(), tally.evicted_bytes.get());
    }

    /// How many rows the operator may work on, or hold changes for, at a time, in memory outside its tables.
    pub fn work_rows(&self) -> usize {
        self.part.disk.budget().work_rows()
    }

    pub fn must_evict(&self) -> bool {
        self.part.disk.budget().wants_back(self.cached_bytes())
    }

    /// Writes the larger tables out and frees their memory; their slots are void after this. Borrowed tables are spared.
    pub fn evict(&self) -> Result<()> {
        let before = self.cached_bytes();
        let least = before / (2 * self.part.tables.borrow().len()).max(1);
        let mut frozen = Vec::new();
        for declared in self.part.tables.borrow().iter().filter(|declared| declared.size >= least) {
            if let Ok(mut table) = declared.table.try_borrow_mut() {
                table.freeze(Target::Database, &mut frozen);
                table.forget();
            }
        }
        // The frozen copy counts against the budget until it is written, so the caches may not fill again before then.
        self.part.disk.write(frozen)?;
        self.part.disk.settle()?;
        let freed = before.saturating_sub(self.cached_bytes()) as u64;
        self.part.tally.evictions.update(|count| count + u64::from(freed > 0));
        self.part.tally.evicted_bytes.update(|bytes| bytes + freed);
        Ok(())
    }

    /// For an operator in the midst of long work, at a point where it holds slots only of tables that it has borrowed.
    pub fn evict_if_needed(&self) -> Result<()> {
        if self.must_evict() { self.evict() } else { Ok(()) }
    }
}

impl Drop for Part {
    fn drop(&mut self) {
        self.disk.budget().update(self.tables.get_mut().iter().map(|declared| declared.size).sum(), 0);
    }
}
