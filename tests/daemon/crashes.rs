//! `kill -9` at random moments, under load.

use std::cell::{Cell, RefCell};
use std::time::{Instant, SystemTime};

use futures_util::future::join_all;
use tempfile::TempDir;
use tokio::time::sleep;

use crate::rig::*;
use crate::support::check::*;
use crate::support::farm::{Answer, Farm, Style, Worker};
use crate::support::proxy::Proxy;

const KILLS: usize = 50;
const STYLES: [Style; 3] = [Style::ProxmoxPoll, Style::VsphereLongPoll, Style::KubernetesPoll];

struct Promise {
    id: u32,
    style: Style,
    operation: String,
    deadline: SystemTime,
    made: Instant,
}

/// Kubernetes has no tasks, so only a name finds its operation again.
fn worker(proxy: &Proxy, style: Style, id: u32) -> Worker {
    match style {
        Style::KubernetesPoll => Worker::new(style, style.client(proxy).with("X-Operation-Id", id)),
        _ => style.worker(proxy),
    }
}

#[tokio::test]
async fn after_each_of_50_kills_it_starts_again_and_no_deadline_older_than_a_second_has_moved() {
    // `kill -9` tests no sync, and one that a busy disk holds up would lose a promise.
    let (farm, dir) = (Farm::start(), TempDir::new_in("/dev/shm").or_else(|_| TempDir::new()));
    let config = format!("budgets: {{ default: 1h }}\n{}", farm.upstreams());
    let mut rig = Rig { farm, proxy: Proxy::start_in(dir.unwrap(), &config).await };
    let mut random = fastrand::Rng::with_seed(1);
    let (next, young, mut old) = (Cell::new(JOB), RefCell::new(Vec::new()), Vec::new());
    for _ in 0..KILLS {
        let load = async |style| {
            loop {
                let id = next.replace(next.get() + 1);
                let mut worker = worker(&rig.proxy, style, id);
                worker.launch(id).await;
                if id % 2 == 0 {
                    let (deadline, made) = (deadline(&worker), Instant::now());
                    let operation = worker.operation.unwrap();
                    young.borrow_mut().push(Promise { id, style, operation, deadline, made });
                } else {
                    rig.farm.finish(id);
                    assert_eq!(worker.wait(id).await, Answer::Done);
                    worker.clean_up(id).await.unwrap();
                }
                sleep(millis(30)).await;
            }
        };
        // Some lives end before the first write, and some last long enough to make promises.
        let life = if random.u8(..3) > 0 { random.u64(..400) } else { random.u64(1100..1600) };
        let mut load = Box::pin(join_all(STYLES.map(load)));
        assert!(tokio::time::timeout(millis(life), &mut load).await.is_err());
        let killed = Instant::now();
        rig.proxy.signal("KILL").await;
        drop(load);
        rig.proxy.exit().await;
        rig.proxy.start_again().await;

        for promise in young.take().into_iter().filter(|promise| promise.made + secs(1) < killed) {
            let target = format!("/v1/operations/{}", promise.operation);
            let kept = operator(&rig.proxy).get(&target).await;
            assert_eq!(kept.status, 200, "{:?} {} is lost", promise.style, promise.id);
            let kept = humantime::parse_rfc3339(kept.json()["deadline"].as_str().unwrap());
            assert_same_instant(kept.unwrap(), promise.deadline);
            old.push(promise);
        }
    }

    // Each again, as its client finds it after all the kills that followed.
    for promise in &old {
        let mut worker = worker(&rig.proxy, promise.style, promise.id);
        assert_eq!(worker.ask(promise.id).await, Answer::Running);
        assert_eq!(worker.operation.as_ref(), Some(&promise.operation), "{:?}", promise.style);
        assert_same_instant(deadline(&worker), promise.deadline);
    }
    println!("{} jobs, {} deadlines checked", next.get() - JOB, old.len());
    assert!(STYLES.iter().all(|style| old.iter().any(|promise| promise.style == *style)));
    assert_omits(&rig.proxy.log(), &["store failed", "damaged"]);
}
