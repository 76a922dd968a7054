use freshet_plan::parse_labels;

use super::*;

const LABELS: [&str; 4] = ["", "disk=ssd", "zone=a", "disk=ssd,zone=a"];

type Workers = BTreeMap<WorkerId, Offer>;

fn offer(slots: u32, labels: &str) -> Offer {
    Offer { slots, labels: parse_labels(labels).unwrap() }
}

fn claim(demand: Demand, team: &str, labels: &str, held: &[WorkerId]) -> Claim {
    let needs = Needs { demand, batch: false, team: team.into(), labels: parse_labels(labels).unwrap() };
    Claim { needs, held: held.to_vec() }
}

#[test]
fn elastic_jobs_share_evenly_and_yield_to_a_new_job() {
    let (workers, quotas) = (Workers::from([(1, offer(3, "")), (2, offer(3, ""))]), Quotas::new());
    let (all, plain) = ([1, 2, 1, 2, 1, 2], |demand, held: &[WorkerId]| claim(demand, "", "", held));
    assert_eq!(allocate(&workers, &quotas, &[plain(Demand::Elastic, &[])]), [all]);
    let claims = [plain(Demand::Elastic, &all), plain(Demand::Elastic, &[]), plain(Demand::Exactly(2), &[])];
    assert_eq!(allocate(&workers, &quotas, &claims), [[1, 2], [1, 2], [1, 2]]);
}

#[test]
fn a_job_that_cannot_grow_yet_keeps_what_it_has() {
    let claims = [claim(Demand::Exactly(5), "", "", &[1, 1]), claim(Demand::Exactly(3), "", "", &[])];
    assert_eq!(allocate(&Workers::from([(1, offer(4, ""))]), &Quotas::new(), &claims), [vec![1, 1], vec![]]);
}

#[test]
fn a_job_that_can_run_anywhere_makes_way_for_one_that_cannot_unless_it_is_a_batch_job() {
    let workers = Workers::from([(1, offer(2, "disk=ssd")), (2, offer(2, ""))]);
    let mut claims = [claim(Demand::Exactly(2), "", "", &[1, 2]), claim(Demand::Exactly(2), "", "disk=ssd", &[])];
    assert_eq!(allocate(&workers, &Quotas::new(), &claims), [[2, 2], [1, 1]]);
    claims[0].needs.batch = true;
    assert_eq!(allocate(&workers, &Quotas::new(), &claims), [vec![1, 2], vec![]]);
}

#[test]
fn a_waiting_job_is_told_what_it_lacks() {
    let workers = Workers::from([(1, offer(2, "disk=ssd")), (2, offer(4, "zone=a"))]);
    for (slots, team, labels, teammates, why) in [
        (1, "", "disk=ssd,zone=b", 0, "no worker has the label zone=b"),
        (1, "", "disk=ssd,zone=a", 0, "no worker has all of the labels disk=ssd,zone=a"),
        (3, "", "disk=ssd", 0, "it needs 3, and the workers with disk=ssd have 2"),
        (7, "", "", 0, "it needs 7, and the cluster has 6"),
        (4, "red", "", 0, "it needs 4, and team \"red\" has a quota of 3"),
        (2, "red", "", 2, "it needs 2, and other jobs of team \"red\" hold 2 of its quota of 3"),
        (2, "red", "", 1, "it needs 2, and other jobs hold too many"),
    ] {
        let (needs, quotas) = (claim(Demand::Exactly(slots), team, labels, &[]).needs, [("red".into(), 3)].into());
        assert_eq!(why_waiting(&workers, &quotas, &needs, teammates), format!("waiting for slots: {why}"));
    }
}

#[test]
fn any_history_of_workers_quotas_and_jobs_keeps_the_rules() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let (mut workers, mut quotas, mut claims) = (Workers::new(), Quotas::new(), Vec::<Claim>::new());
        for step in 0..50 {
            let demand = [Demand::Exactly(random.u32(1..5)), Demand::Elastic][random.usize(..2)];
            let (team, job) = (["", "red", "blue"][random.usize(..3)], random.usize(..claims.len().max(1)));
            // A third of the histories have no labels.
            let labels = if seed % 3 == 0 { "" } else { LABELS[random.usize(..4)] };
            match random.u32(..9) {
                0..=2 => drop(workers.insert(step, offer(random.u32(1..4), labels))),
                3 => drop(random.choice(workers.keys().copied().collect::<Vec<_>>()).map(|id| workers.remove(&id))),
                4 if job < claims.len() => drop(claims.remove(job)),
                5 if job < claims.len() && random.bool() => claims[job].needs.demand = demand,
                5 if job < claims.len() => claims[job].needs.labels = parse_labels(labels).unwrap(),
                6 if !team.is_empty() => drop(quotas.insert(team.into(), random.u32(..9))),
                _ => {
                    let mut claim = claim(demand, team, labels, &[]);
                    claim.needs.batch = random.u32(..4) == 0;
                    claims.push(claim);
                }
            }
            let slots = allocate(&workers, &quotas, &claims);
            Outcome { workers: &workers, quotas: &quotas, claims: &claims, slots: &slots }.check(seed);
            claims.iter_mut().zip(&slots).for_each(|(claim, slots)| claim.held.clone_from(slots));
            assert_eq!(
                allocate(&workers, &quotas, &claims),
                slots,
                "seed {seed}: nothing changed, so nothing may move"
            );
        }
    }
}

struct Outcome<'a> {
    workers: &'a Workers,
    quotas: &'a Quotas,
    claims: &'a [Claim],
    slots: &'a [Vec<WorkerId>],
}

impl Outcome<'_> {
    fn jobs(&self) -> std::ops::Range<usize> {
        0..self.claims.len()
    }

    fn is_within_quota(&self, team: &str, size: impl Fn(usize) -> usize) -> bool {
        let used: usize = self.jobs().filter(|&job| self.claims[job].needs.team == team).map(size).sum();
        self.quotas.get(team).is_none_or(|&quota| used <= quota as usize)
    }

    /// Whether jobs of these sizes can be placed around those that `stay`, by Hall's theorem: the jobs with any choice of
    /// label sets must together have enough slots on the workers that suit one of them.
    fn can_place(&self, size: impl Fn(usize) -> usize, stay: impl Fn(usize) -> bool) -> bool {
        let staying: Vec<_> = self.jobs().filter(|&job| stay(job)).flat_map(|job| self.slots[job].clone()).collect();
        let kinds: Vec<_> = self.claims.iter().map(|claim| write_labels(&claim.needs.labels)).collect();
        (0..1 << LABELS.len()).all(|choice: usize| {
            let chosen = |job: usize| (0..LABELS.len()).any(|at| choice >> at & 1 == 1 && LABELS[at] == kinds[job]);
            let jobs: Vec<_> = self.jobs().filter(|&job| chosen(job) && !stay(job)).collect();
            let suited =
                self.workers.iter().filter(|(_, has)| jobs.iter().any(|&job| self.claims[job].needs.suits(has)));
            let room: usize = suited.map(|(id, offer)| offer.slots as usize - count(&staying, id)).sum();
            jobs.iter().map(|&job| size(job)).sum::<usize>() <= room
        })
    }

    fn check(&self, seed: u64) {
        let Self { workers, claims, slots, .. } = *self;
        let (used, size) = (slots.concat(), |job: usize| slots[job].len());
        assert!(used.iter().all(|id| count(&used, id) <= workers[id].slots as usize), "seed {seed}: overbooked");
        let usable = |job: usize, id: &WorkerId| workers.get(id).is_some_and(|offer| claims[job].needs.suits(offer));
        let intact = |job: usize| !claims[job].held.is_empty() && claims[job].held.iter().all(|id| usable(job, id));
        let same_size = |job: usize| intact(job) && size(job) == claims[job].held.len();
        let elastic = |job: usize| claims[job].needs.demand == Demand::Elastic && !claims[job].needs.batch;
        let yielding = |job: usize| claims[job].needs.demand == Demand::Elastic && !same_size(job) || elastic(job);

        for (job, Claim { needs, held }) in claims.iter().enumerate() {
            let fits = |size: &dyn Fn(usize) -> usize| {
                let stays = |other: usize| other != job && claims[other].needs.batch && same_size(other);
                self.is_within_quota(&needs.team, size) && self.can_place(size, stays)
            };
            assert!(slots[job].iter().all(|id| usable(job, id)), "seed {seed}: on a worker without its labels");
            assert!(self.is_within_quota(&needs.team, size), "seed {seed}: over its quota");
            let quota_fell = !self.is_within_quota(&needs.team, |job| claims[job].held.len());
            assert!(!intact(job) || size(job) > 0 || quota_fell, "seed {seed}: a running job was put out");
            let least = needs.demand.least() as usize;
            if size(job) < least {
                assert!([0, held.len()].contains(&size(job)), "seed {seed}: an odd size");
                let others = |other: usize| if yielding(other) { size(other).min(1) } else { size(other) };
                assert!(!fits(&|other| if other == job { least } else { others(other) }), "seed {seed}: it waits");
            } else if elastic(job) {
                assert!(!fits(&|other| size(other) + usize::from(other == job)), "seed {seed}: it could grow");
                for rich in self.jobs().filter(|&other| elastic(other) && size(other) > size(job) + 1) {
                    let evener = |other| size(other) + usize::from(other == job) - usize::from(other == rich);
                    assert!(!fits(&evener), "seed {seed}: uneven shares");
                }
            } else if needs.batch && intact(job) && !quota_fell && (needs.demand == Demand::Elastic || same_size(job)) {
                assert_eq!(&slots[job], held, "seed {seed}: a batch job moved");
            } else if let Demand::Exactly(_) = needs.demand {
                assert_eq!(size(job), least, "seed {seed}: an odd size");
            }
        }
        // A job that keeps its size moves only if the others could not be placed around all such jobs.
        if self.jobs().any(|job| same_size(job) && slots[job] != claims[job].held) {
            let before: Vec<_> = claims.iter().map(|claim| claim.held.clone()).collect();
            assert!(!Outcome { slots: &before, ..*self }.can_place(size, same_size), "seed {seed}: a needless move");
        }
    }
}

fn count(slots: &[WorkerId], worker: &WorkerId) -> usize {
    slots.iter().filter(|&slot| slot == worker).count()
}
