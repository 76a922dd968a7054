//! What a node has to do with the world outside its job.

use freshet_plan::{Node, Operator, Sink};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Usage {
    Read,
    LookedUp,
    Written,
}

impl Usage {
    pub fn of(node: &Node) -> Option<Self> {
        match node.operator {
            Operator::LookupJoin(_) => Some(Self::LookedUp),
            Operator::Sink(_) => Some(Self::Written),
            _ => node.inputs.is_empty().then_some(Self::Read),
        }
    }
}

/// The name of the table that a node reads, looks up or writes.
pub fn table_of(node: &Node) -> Option<&str> {
    match &node.operator {
        Operator::Source(source) => Some(&source.table.name),
        Operator::LookupJoin(join) => Some(&join.dimension.table.name),
        Operator::Sink(Sink::Table(table)) => Some(&table.name),
        _ => None,
    }
}
