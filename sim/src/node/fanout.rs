//! Carries out a node's `notify` tasks, in turns with its other work.

use confstorm_core::Fanout;

use crate::cpu::Job;
use crate::network::slot_of;
use crate::work::Unit;
use crate::world::World;

impl World {
    pub(super) fn start_fanouts(&mut self, node: u32) {
        let running = self.nodes[node as usize].up();
        let was_idle = running.fanouts.is_empty();
        while let Some(fanout) = running.core.next_fanout(self.agenda.time(), &running.table) {
            running.fanouts.push((fanout, 0));
        }
        if was_idle && !running.fanouts.is_empty() {
            self.enqueue(node, Job::Fanout);
        }
    }

    /// One turn of every fan-out that is under way. It sends nothing itself.
    pub fn fan_out(&mut self, node: u32) -> Option<u32> {
        let now = self.agenda.time();
        let mut fanouts = std::mem::take(&mut self.nodes[node as usize].up().fanouts);
        fanouts.retain_mut(|(fanout, told)| {
            if *told == 0 {
                self.trace_key(
                    &fanout.key,
                    format_args!("node {node} tells {} listeners", fanout.sessions.len()),
                );
            }
            let turn = fanout.sessions[*told..].iter().take(Fanout::SESSIONS_PER_TURN);
            self.warm_sessions(turn.clone().map(|&id| slot_of(id)));
            for &id in turn {
                *told += 1;
                self.job[Unit::Key] += 1.0;
                let Some(slot) = self.find(id) else { continue };
                let Some(session) = &mut self.connections[slot as usize].session else { continue };
                let has_message = session.changed(now, fanout);
                let policy = &self.nodes[node as usize].settings.push;
                self.audit.iter_mut().for_each(|audit| audit.changed(now, slot, session, fanout, policy));
                if has_message {
                    self.serve_soon(slot);
                }
            }
            let is_done = *told == fanout.sessions.len();
            if is_done {
                self.nodes[node as usize].up().core.fanout_done(now, fanout.ticket);
            }
            !is_done
        });
        if !fanouts.is_empty() {
            self.enqueue(node, Job::Fanout);
        }
        let running = self.nodes[node as usize].up();
        running.fanouts = fanouts;
        self.start_fanouts(node);
        self.set_writer_timer(node);
        None
    }
}
