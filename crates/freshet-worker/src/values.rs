//! `VALUES`, as a source with one split, so that it is read and checkpointed like any other.

use freshet_connectors::{Read, RowOrder, Source, Split, SplitReader};
use freshet_data::{ChangeBatch, Error, Layout, Result, Scalar};
use freshet_expr::{Environment, Evaluator, Expr};

pub struct Values {
    pub rows: Vec<Vec<Expr>>,
    pub layouts: Vec<Layout>,
    pub environment: Environment,
}

struct ValuesReader {
    rows: ChangeBatch,
    next: usize,
}

impl Values {
    fn evaluate(&self, expr: &Expr) -> Result<Scalar> {
        if let Some(literal) = expr.as_literal() {
            return Ok(literal.clone());
        }
        let columns = Evaluator::new(std::slice::from_ref(expr), &self.environment)?.evaluate_columns(&[], 1)?;
        Ok(Scalar::at(&columns[0], 0))
    }
}

impl Source for Values {
    fn splits(&self, _parallelism: u32, _order: RowOrder) -> Result<Vec<Split>> {
        Ok(vec![Split { id: "VALUES".into(), size: self.rows.len() as u64, position: position(0) }])
    }

    fn open(&self, split: &Split) -> Result<Box<dyn SplitReader>> {
        let next =
            split.position.as_slice().try_into().map_err(|_| Error::failed("the position in VALUES is damaged"))?;
        let column = |(index, layout): (usize, &Layout)| {
            let values = self.rows.iter().map(|row| self.evaluate(&row[index])).collect::<Result<Vec<_>>>()?;
            Scalar::column(layout, &values)
        };
        let columns = self.layouts.iter().enumerate().map(column).collect::<Result<_>>()?;
        let rows = ChangeBatch::inserts(columns, self.rows.len());
        Ok(Box::new(ValuesReader { rows, next: u64::from_le_bytes(next) as usize }))
    }
}

impl SplitReader for ValuesReader {
    fn read(&mut self, max_rows: usize) -> Result<Read> {
        let len = self.rows.len().saturating_sub(self.next).min(max_rows);
        self.next += len;
        Ok(if len == 0 { Read::End } else { Read::Batch(self.rows.slice(self.next - len, len)) })
    }

    fn position(&self) -> Vec<u8> {
        position(self.next)
    }
}

fn position(row: usize) -> Vec<u8> {
    (row as u64).to_le_bytes().into()
}
