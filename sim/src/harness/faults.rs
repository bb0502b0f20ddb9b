//! Carries out a fault on the simulated world, and heals it.

use std::time::Duration;

use confstorm_core::Moves;
use confstorm_loadgen::conduct::{Course, Rig, RunError};
use confstorm_loadgen::scenario::FaultKind;

use super::SimRig;
use crate::world::World;

/// How long a stopping node waits for its last answers to leave.
const STOP_GRACE: Duration = Duration::from_secs(2);
const STOP_POLL: Duration = Duration::from_millis(1);

impl SimRig<'_> {
    pub(super) async fn sabotage(&self, course: Course<'_, Self>) -> Result<(), RunError> {
        let (node, world) = (course.fault.node.unwrap_or(0), || self.world.borrow_mut());
        match course.fault.kind {
            FaultKind::Kill | FaultKind::Restart => {
                let _process = self.processes[node as usize].lock().await;
                self.last_stats.borrow_mut().extend(world().stats().swap_remove(node as usize));
                let healing = course.begin();
                if course.fault.kind == FaultKind::Restart {
                    self.stop_gracefully(node).await;
                }
                world().kill(node);
                if course.length.is_some() {
                    healing.await;
                    self.sleep(self.boot).await;
                    world().boot(node);
                    course.healed(Some(self.boot));
                }
            }
            FaultKind::Pause => {
                let _process = self.processes[node as usize].lock().await;
                let healing = course.begin();
                world().pause(node);
                healing.await;
                course.healed(None);
                world().resume(node);
            }
            FaultKind::Partition | FaultKind::DatabaseDown | FaultKind::Disconnect => {
                let healing = course.begin();
                world().begin_cutting(course.index);
                healing.await;
                course.healed(None);
                world().end_cutting(course.index);
            }
            FaultKind::Exec => return Err(RunError("the simulator runs no commands".to_owned())),
        }
        Ok(())
    }

    async fn stop_gracefully(&self, node: u32) {
        let index = node as usize;
        let has_homes = self.world.borrow_mut().begin_hand_over(node);
        if has_homes {
            let running = |world: &World, is_done: fn(&_) -> bool| {
                world.nodes[index].running.as_deref().is_none_or(is_done)
            };
            self.until(Duration::MAX, Moves::TICK, |world| running(world, |node| !node.is_moving_clients()))
                .await;
            self.until(Moves::LEAVING_GRACE, Moves::TICK, |world| running(world, |node| node.streams() == 0))
                .await;
        }
        self.world.borrow_mut().begin_stopping(node);
        let has_answered = |world: &World| {
            world.processes[index].is_idle()
                && world.nodes[index].running.iter().all(|it| it.core.pending_writes() == 0)
        };
        self.until(STOP_GRACE, STOP_POLL, has_answered).await;
        self.world.borrow_mut().write_dump(node);
    }
}

impl World {
    /// Cuts the fault's links for good, and new ones until it heals.
    fn begin_cutting(&mut self, index: usize) {
        self.cutting.push(index);
        let fault = self.plan.faults[index].clone();
        self.trace_world(format_args!("a {} begins", fault.kind.word()));
        for slot in self.open_connections(|slot, _| self.link_of(slot).is_some_and(|link| fault.cuts(link))) {
            self.cut(slot, fault.cut());
        }
    }

    fn end_cutting(&mut self, index: usize) {
        self.cutting.retain(|&other| other != index);
        self.trace_world(format_args!("a {} heals", self.plan.faults[index].kind.word()));
    }
}
