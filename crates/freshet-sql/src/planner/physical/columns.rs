//! Every place where an operator names a column of its input.

use freshet_expr::Expr;
use freshet_plan::{
    AggregateCall, AttachedWindow, Cut, Matching, Operator, OverCall, SortKey, Time, Window, Windowing,
};

/// Replaces each column that `operator` reads by `map(input, column)`. A join's left input had `left_widths[0]` columns,
/// and now has `left_widths[1]`. Columns that it only passes on are not visited.
pub fn map_columns(operator: &mut Operator, left_widths: [usize; 2], map: &mut dyn FnMut(usize, usize) -> usize) {
    let mut columns = Mapper { map, input: 0 };
    match operator {
        Operator::Source(_) | Operator::Values(_) | Operator::Union | Operator::Replicate | Operator::Sink(_) => {}
        Operator::Calc(calc) => columns.exprs(calc.filter.iter_mut().chain(&mut calc.projections)),
        Operator::Expand(rows) => columns.exprs(rows.iter_mut().flatten()),
        Operator::Unnest(unnest) => columns.each(unnest.keep.iter_mut().chain([&mut unnest.collection])),
        Operator::Normalize { keys } | Operator::Materialize { keys } => columns.each(keys),
        Operator::Aggregate(aggregate) => {
            columns.each(&mut aggregate.keys);
            aggregate.calls.iter_mut().for_each(|call| columns.call(call));
            match &mut aggregate.window {
                Some(Windowing::Assign(window)) => columns.time(&mut window.time),
                Some(Windowing::Attached(window)) => columns.window(window),
                None => {}
            }
        }
        Operator::MarkDistinct(mark) => {
            columns.each(mark.keys.iter_mut().chain(&mut mark.args).chain(mark.filters.iter_mut().flatten()));
            mark.window.iter_mut().for_each(|window| columns.time(&mut window.time));
        }
        Operator::FiringAggregate(aggregate) => {
            columns.each(&mut aggregate.keys);
            aggregate.calls.iter_mut().for_each(|call| columns.call(call));
            columns.cut(&mut aggregate.cut);
        }
        Operator::MarkLate(mark) => {
            columns.each(&mut mark.keys);
            columns.cut(&mut mark.cut);
        }
        Operator::Anchor(anchor) => columns.each(anchor.partition.iter_mut().chain([&mut anchor.time])),
        Operator::WindowAssign(window) => columns.fixed(window),
        Operator::Session(session) => columns.ordered(&mut session.partition, Some(&mut session.time), &mut []),
        Operator::Deduplicate(first) => columns.ordered(&mut first.keys, Some(&mut first.time), &mut []),
        Operator::Sort(sort) => columns.ordered(&mut [], sort.time.as_mut(), &mut sort.order),
        Operator::Over(over) | Operator::Lead(over) => {
            columns.ordered(&mut over.partition, over.time.as_mut(), &mut over.order);
            for call in &mut over.calls {
                match call {
                    OverCall::Aggregate { call, .. } => columns.call(call),
                    OverCall::Shift { value, default, .. } => columns.each(default.iter_mut().chain([value])),
                    _ => {}
                }
            }
        }
        Operator::TopN(top) => {
            columns.ordered(&mut top.partition, None, &mut top.order);
            columns.each(&mut top.last_column);
            top.window.iter_mut().for_each(|window| columns.window(window));
        }
        Operator::MatchRecognize(pattern) => {
            columns.ordered(&mut pattern.partition, Some(&mut pattern.time), &mut pattern.order);
            columns.exprs(&mut pattern.arguments);
        }
        Operator::Join(join) => {
            columns.matching(&mut join.matching, left_widths);
            for (input, window) in join.windows.iter_mut().flatten().enumerate() {
                columns.of(input).window(window);
            }
        }
        Operator::IntervalJoin(join) => {
            columns.matching(&mut join.matching, left_widths);
            join.times.iter_mut().enumerate().for_each(|(input, time)| columns.of(input).time(time));
        }
        Operator::LookupJoin(join) => {
            columns.each(join.keys.iter_mut().chain(&mut join.keep).chain(join.partition.iter_mut().flatten()));
            let width = join.dimension.columns.len();
            let place = |column: usize| column.checked_sub(width).map_or(column, |own| width + (columns.map)(0, own));
            join.condition = join.condition.take().map(|condition| condition.remap(place));
        }
        Operator::TemporalJoin(join) => {
            columns.matching(&mut join.matching, left_widths);
            join.times.iter_mut().enumerate().for_each(|(input, time)| columns.of(input).each([time]));
        }
    }
}

struct Mapper<'a> {
    map: &'a mut dyn FnMut(usize, usize) -> usize,
    input: usize,
}

impl Mapper<'_> {
    fn of(&mut self, input: usize) -> &mut Self {
        self.input = input;
        self
    }

    fn each<'c>(&mut self, columns: impl IntoIterator<Item = &'c mut usize>) {
        columns.into_iter().for_each(|column| *column = (self.map)(self.input, *column));
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e mut Expr>) {
        exprs.into_iter().for_each(|expr| *expr = expr.remap(|column| (self.map)(self.input, column)));
    }

    fn call(&mut self, call: &mut AggregateCall) {
        self.each(call.args.iter_mut().chain(&mut call.filter));
    }

    fn time(&mut self, time: &mut Time) {
        if let Time::Event(column) = time {
            self.each([column]);
        }
    }

    fn window(&mut self, window: &mut AttachedWindow) {
        self.each([&mut window.start, &mut window.end]);
    }

    fn fixed(&mut self, window: &mut Window) {
        self.time(&mut window.time);
        self.each(&mut window.anchor);
    }

    fn cut(&mut self, cut: &mut Cut) {
        match cut {
            Cut::Fixed(window) => self.fixed(window),
            Cut::Attached { window, time } => {
                self.window(window);
                self.each(time);
            }
            Cut::Sessions { time, .. } => self.time(time),
        }
    }

    fn ordered(&mut self, partition: &mut [usize], time: Option<&mut Time>, order: &mut [SortKey]) {
        self.each(partition);
        time.into_iter().for_each(|time| self.time(time));
        self.each(order.iter_mut().map(|key| &mut key.column));
    }

    fn matching(&mut self, matching: &mut Matching, [old, new]: [usize; 2]) {
        self.of(0).each(matching.keys.iter_mut().map(|key| &mut key.left));
        self.of(1).each(matching.keys.iter_mut().map(|key| &mut key.right));
        let mut joint =
            |column: usize| if column < old { (self.map)(0, column) } else { new + (self.map)(1, column - old) };
        matching.output.iter_mut().for_each(|column| *column = joint(*column));
        matching.condition = matching.condition.take().map(|condition| condition.remap(joint));
    }
}
