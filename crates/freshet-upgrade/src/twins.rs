//! Spares comparing every sink or branch of one version with every one of the other, when most have not changed.
//!
//! Two have the same *look* if they are worked out in the same way from the same tables. That only says which to compare
//! first: whether they pair is decided as for any others.

use std::collections::{HashMap, VecDeque};

use freshet_plan::Operator;

use crate::branch::Branch;
use crate::describe::name;
use crate::table::hide_secrets;
use crate::term::{Gaps, Term, digest};
use crate::version::Version;

impl Version<'_> {
    /// Of a node that has state.
    pub fn look(&self, index: usize) -> u64 {
        *self.looks[index].get_or_init(|| {
            let node = &self.nodes[index];
            let branches = node.inputs.iter().flat_map(|input| Branch::all(self, input.node).unwrap_or_default());
            let inputs: Vec<_> = branches.map(|branch| self.look_of(&branch)).collect();
            match &node.operator {
                Operator::Source(source) => {
                    let mut options = source.table.options.clone();
                    hide_secrets(&mut options);
                    digest((&source.table.name, options))
                }
                Operator::Sink(_) => digest((name(self, index), inputs)),
                other => digest((format!("{other:?}"), inputs)),
            }
        })
    }

    pub fn look_of(&self, branch: &Branch) -> u64 {
        let root = self.look(branch.root);
        let fields = self.nodes[branch.root].schema.iter();
        let columns: Vec<_> =
            fields.map(|field| Term::opaque(digest((root, field)), &field.ty, Gaps::default())).collect();
        let flow = branch.flow(self, &columns);
        let terms = flow.columns.iter().chain(flow.conditions.iter().map(|condition| &condition.term));
        digest((root, flow.columns.len(), Vec::from_iter(terms.map(|term| term.digest))))
    }
}

/// What `compare` makes of the pairs of `counts` new and old things, in order. Two of the same look that are found to be
/// exactly alike are compared with no others. `look` is given 0 for a new thing or 1 for an old, and its place.
pub fn compare_pairs<C>(
    counts: [usize; 2],
    look: impl Fn(usize, usize) -> u64,
    mut compare: impl FnMut(usize, usize) -> Option<C>,
    is_exact: impl Fn(&C) -> bool,
) -> Vec<C> {
    let (mut twins, mut is_free) = (HashMap::new(), vec![true; counts[1]]);
    if counts.iter().all(|&count| count > 1) {
        let mut olds = HashMap::<_, VecDeque<_>>::new();
        (0..counts[1]).for_each(|old| olds.entry(look(1, old)).or_default().push_back(old));
        for new in 0..counts[0] {
            if let Some(old) = olds.get_mut(&look(0, new)).and_then(VecDeque::pop_front)
                && let Some(pair) = compare(new, old).filter(&is_exact)
            {
                twins.insert(new, pair);
                is_free[old] = false;
            }
        }
    }
    let (free, mut pairs): (Vec<_>, _) = ((0..counts[1]).filter(|&old| is_free[old]).collect(), Vec::new());
    for new in 0..counts[0] {
        match twins.remove(&new) {
            Some(twin) => pairs.push(twin),
            None => pairs.extend(free.iter().filter_map(|&old| compare(new, old))),
        }
    }
    pairs
}
