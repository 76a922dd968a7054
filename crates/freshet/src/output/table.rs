//! The table that changes fold to. On a terminal its last rows are drawn again in place while the job runs.
//!
//! Rows keep their order of arrival, and an updated row keeps its place.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use comfy_table::{CellAlignment, ContentArrangement, ContentLineStyle, TableStyle, presets};
use freshet_data::{ChangeBatch, ChangeKind, Field};
use freshet_expr::Zone;
use freshet_expr::text::{Style, ValueWriter};

/// Older rows are forgotten, so that an endless result cannot fill memory.
const MAX_ROWS: usize = 100_000;
/// The lines of a frame that are not rows, and one for the cursor.
const FRAME_LINES: usize = 6;
/// The most characters of a value in a frame. The final table has them all.
const MAX_LIVE_CHARS: usize = 48;
const SOLID: ContentLineStyle = ContentLineStyle::new('│', '│', '│');
const STYLE: TableStyle = presets::UTF8_FULL_CONDENSED.header_lines(SOLID).content_lines(SOLID);

/// A row's values as they are shown, each followed by a tab.
type Row = Arc<str>;

pub struct Table {
    fields: Vec<Field>,
    rows: BTreeMap<u64, Row>,
    places: HashMap<Row, Vec<u64>>,
    next_place: u64,
    forgotten: usize,
    /// The lines that the last frame took, and whether the rows have changed since.
    drawn_lines: usize,
    changed: bool,
}

impl Table {
    pub fn new(fields: &[Field]) -> Self {
        let (rows, places) = Default::default();
        Self { fields: fields.to_vec(), rows, places, next_place: 0, forgotten: 0, drawn_lines: 0, changed: true }
    }

    pub fn apply(&mut self, batch: &ChangeBatch, zone: &Zone) {
        let columns = batch.columns().iter().zip(&self.fields);
        let mut writers: Vec<_> =
            columns.map(|(column, field)| ValueWriter::new(column, &field.ty.kind, Style::Client, zone)).collect();
        let (mut value, mut text, mut vacated) = (Vec::new(), String::new(), None);
        for row in 0..batch.len() {
            text.clear();
            for writer in &mut writers {
                value.clear();
                writer.write(row, &mut value);
                push_printable(&String::from_utf8_lossy(&value), &mut text);
                text.push('\t');
            }
            match batch.kind(row) {
                ChangeKind::UpdateBefore => vacated = self.remove(&text),
                ChangeKind::Delete => drop(self.remove(&text)),
                ChangeKind::Insert | ChangeKind::UpdateAfter => self.insert(text.as_str().into(), vacated.take()),
            }
        }
        self.changed = true;
    }

    fn insert(&mut self, row: Row, place: Option<u64>) {
        self.next_place += 1;
        let place = place.unwrap_or(self.next_place);
        self.places.entry(row.clone()).or_default().push(place);
        self.rows.insert(place, row);
        if self.rows.len() > MAX_ROWS
            && let Some((_, oldest)) = self.rows.first_key_value()
        {
            self.remove(&oldest.clone());
            self.forgotten += 1;
        }
    }

    /// A row that is not there was forgotten, or was shown by an earlier run of the job.
    fn remove(&mut self, row: &str) -> Option<u64> {
        let Some(places) = self.places.get_mut(row) else {
            self.forgotten = self.forgotten.saturating_sub(1);
            return None;
        };
        let place = places.pop()?;
        if places.is_empty() {
            self.places.remove(row);
        }
        self.rows.remove(&place);
        Some(place)
    }

    /// What to write to the terminal to bring it up to date.
    pub fn frame(&mut self) -> String {
        if !std::mem::take(&mut self.changed) {
            return String::new();
        }
        let height = terminal_size().map_or(24, |(height, _)| usize::from(height));
        let shown = self.rows.len().min(height.saturating_sub(FRAME_LINES));
        let frame = format!("{}\n{}. Ctrl-C stops.\n", self.render(shown, MAX_LIVE_CHARS), self.count(shown));
        let erase = self.erase();
        self.drawn_lines = frame.lines().count();
        // Long lines are cut, not wrapped, or the next frame could not know how far to move up.
        format!("{erase}\x1b[?7l{frame}\x1b[?7h")
    }

    pub fn finish(self, complete: bool) -> String {
        if !complete && self.rows.is_empty() {
            return self.erase();
        }
        let hint = if self.forgotten > 0 { "; --output tsv prints every row" } else { "" };
        let mut table = self.render(self.rows.len(), usize::MAX);
        if let Some((_, width)) = terminal_size() {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(width);
        }
        format!("{}{table}\n{}{hint}\n", self.erase(), self.count(self.rows.len()))
    }

    /// Line by line, since some terminals keep a copy of a screen that is cleared at once.
    fn erase(&self) -> String {
        "\r\x1b[2K\x1b[A\x1b[2K".repeat(self.drawn_lines)
    }

    fn count(&self, shown: usize) -> String {
        match self.rows.len() + self.forgotten {
            total if shown < total => format!("The last {shown} of {total} rows"),
            1 => "1 row".into(),
            total => format!("{total} rows"),
        }
    }

    /// The last `shown` rows.
    fn render(&self, shown: usize, max_chars: usize) -> comfy_table::Table {
        let cut = |value: &str| match value.char_indices().nth(max_chars) {
            Some((end, _)) => format!("{}…", &value[..end]),
            None => value.to_owned(),
        };
        let name = |field: &Field| {
            let mut name = String::new();
            push_printable(&field.name, &mut name);
            name
        };
        let mut table = comfy_table::Table::new();
        table.load_style(STYLE).set_header(self.fields.iter().map(name));
        for row in self.rows.values().skip(self.rows.len() - shown) {
            table.add_row(row.split_terminator('\t').map(cut));
        }
        for (column, _) in table.column_iter_mut().zip(&self.fields).filter(|(_, field)| field.ty.kind.is_numeric()) {
            column.set_cell_alignment(CellAlignment::Right);
        }
        table
    }
}

/// The height and width of standard output, if it is a terminal that knows them.
fn terminal_size() -> Option<(u16, u16)> {
    let size = rustix::termios::tcgetwinsize(std::io::stdout()).ok()?;
    (size.ws_row > 0 && size.ws_col > 0).then_some((size.ws_row, size.ws_col))
}

/// Control characters in data must not reach the terminal, which would obey them.
fn push_printable(text: &str, out: &mut String) {
    for c in text.chars() {
        if c.is_control() { out.extend(c.escape_debug()) } else { out.push(c) }
    }
}
