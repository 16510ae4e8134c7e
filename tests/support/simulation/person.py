"""The story of one seed: what a person does to a session, both while it works and between runs."""

import asyncio
from contextlib import suppress

from msgspec.structs import replace

from refold.core.entries import Edit, scope_at
from refold.core.errors import RefoldError, UsageError
from refold.core.events.autonomy import Autonomy, Limits
from refold.core.events.live import ScheduleAdded, StopRequested
from refold.core.events.session import SessionStarted, Setup
from refold.core.events.tree import MessageSent, MessageWithdrawn
from refold.core.events.workspace import WorkspaceCheckpointed
from refold.core.harness import amendments, imports, rollbacks, tidy, verdicts
from refold.core.harness.edits import Origin, Propose
from refold.core.live import rules as live
from refold.core.log.branches import targets_of
from refold.core.log.lineage import history, inherited
from refold.core.log.streams import harness_stream, session_of, session_stream
from refold.core.runtime import inboxes
from refold.core.runtime.host.host_calls import HostCalls
from refold.core.runtime.journals import Journals, new_refinement_id, open_harness, stage_refinement
from refold.core.runtime.live_stream import LiveStream
from refold.core.runtime.supervisor import Policy, Ports
from refold.core.runtime.tree import Tree
from refold.core.runtime.wakeups import Waker
from refold.core.session import state as session
from refold.core.session.calls import RetryPolicy
from refold.core.session.commands import UserMessage, read_prompt
from refold.core.session.rules import rewind, runs, setup, task
from refold.core.session.rules.model import AskAboutEntries
from refold.core.session.rules.workspace import CopyCheckpoint
from refold.core.surroundings import Surroundings
from refold.projections.replay import replay_session
from refold.projections.rewind_points import point_at
from support.simulated import CrashError
from support.simulation import world as ports
from support.simulation.invariants import DELIVERY, FOLD, LESSON, marks_of
from support.simulation.world import CheckedWriter, World

PERSON = Origin("user", "/w")
_SETUP = Setup("/w", "/w", "own/sees", fallbacks=("own/reads",))
_RARE = ["^C", "^Z"]
_SLASH_COMMANDS = (
    *("/refine", "/compact", "/continue", "/name other", "/goal Finish", "/goal pause"),
    *("/goal resume", "/goal --budget 30000 Finish", "/model own/reads", "/model own/sees"),
    *("/model own/none", "/effort high", "/effort default", "/effort none", "/autonomous off"),
    *("/autonomous --gate test --max-continuations 3", "/autonomous --max-turns 12"),
)
_STEPS = 8


def simulate(seed):
    """Raises BrokenInvariantError, with the seed as a note."""
    person = Person(World(seed))
    try:
        try:
            person.live()
        finally:
            # It is the cause of whatever else went wrong, and the runtime may have caught it.
            if person.seen.broken:
                raise person.seen.broken
    except Exception as error:
        error.add_note(f"simulate({seed})")
        raise


class Person:
    def __init__(self, world):
        self.world, self.rng, self.log, self.seen = world, world.rng, world.log, world.invariants
        self.writer, self.root, self.sent = CheckedWriter(world), "root", []
        self.harness = open_harness(self.writer)
        self.seen.needs_trial = world.chance(0.4)
        roles = [role for role in ("refiner", "guard") if world.chance(0.3)]
        workspace = ports.Workspace(world)
        self.ports = Ports(
            ports.Models(world),
            lambda: ports.Kernel(world),
            ports.Disk(),
            world.run_gate,
            lambda *_: lambda *_: None,
            Surroundings,
            files=workspace,
            watch=workspace,
            run_trial=world.run_trial if self.seen.needs_trial else None,
            plugins=dict.fromkeys(roles, ports.ScriptedPlugin(world)),
        )
        every = self.rng.choice([None, 6])
        self.policy = Policy(RetryPolicy(2, 0.1, 2), refine_every=every, max_live_children=1)

    def start(self):
        journals = Journals(self.writer, self.root)
        limits = self.rng.choice([Limits(), Limits(tokens=80_000), Limits(cost=0.2)])
        gates = ("test",) * self.world.chance(0.3)
        journals.do(setup.StartSession(SessionStarted(self.root, self.root, _SETUP)))
        journals.do(setup.Configure(_SETUP, Autonomy("budget", limits, gates=gates)))
        journals.do(setup.LoadContext(self.log.put_blob(b"text"), "text", "4 characters"))
        journals.commit()

    def live(self):
        self.start()
        for _ in range(_STEPS):
            self.world.cells_left = self.rng.randrange(8)
            work = self.rng.choice([self.command] * 4 + [self.worker] * 2 + [self.resume] * 2)
            self.process(work, self.rng.choice([None, None, self.rng.randrange(25)]))
            self.rng.choice([self.rewind] * 4 + [self.fork, self.tidy, self.send, self.schedule])()
            self.review()
        self.finish()

    def process(self, work, commits=None):
        async def main():
            self.seen.before_process()
            journals = Journals(CheckedWriter(self.world, commits), self.root)
            tree = Tree(journals, self.ports, self.policy, HostCalls)
            await work(tree)
            await tree.close()
            tree.commit()
            self.seen.at_rest(agent.journals.session.stream for agent in tree.agents.values())
            return tree

        try:
            return self.world.run(main())
        except CrashError:
            self.seen.after_crash()

    async def command(self, tree):
        """As `refold -p` does."""
        text, images = self.prompt()
        command = UserMessage(text, images) if images else read_prompt(text)
        with suppress(UsageError):
            tree.top.begin(command)
        tree.top.dismiss(tree.top.stop_requests())
        await self.beside(tree, tree.run())

    async def resume(self, tree):
        """As `refold -c --model` does with no prompt, and perhaps `--goal`."""
        top, children = tree.top, tree.children_of(tree.top)
        model = self.rng.choice(["own/sees", "own/reads"])
        top.journals.do(setup.Configure(replace(top.state.setup, model=model), tree.autonomy))
        top.begin(None)
        top.journals.do(task.ResumeGoal())
        if top.state.conversation.last and not top.state.task.goal:
            top.journals.do(task.StartGoal("Finish", None, tree.spent, self.world.new_id()))
        for child in children:
            self.send(child.state.id)
            if self.world.chance(0.3):
                self.post(child.state.id, StopRequested("stopped"))
        top.dismiss(top.stop_requests())
        await self.beside(tree, tree.run())

    async def worker(self, tree):
        """As the daemon's does, which keeps its tree from one run to the next."""
        waker = Waker()
        waker.inherit(tree)
        for _ in range(2):
            self.send()
            waker.settle_stops(tree)
            if not await self.beside(tree, waker.run(tree)):
                return

    async def beside(self, tree, work):
        """Acts while the tree works. False if that ended with Ctrl+C."""
        running = asyncio.create_task(work)
        for _ in range(self.rng.randrange(6)):
            await asyncio.wait([running], timeout=self.rng.uniform(0, 0.8))
            if running.done():
                break
            to = self.rng.choice([self.root, [*tree.agents][-1]])
            match self.rng.choice(["send"] * 6 + ["withdraw", "stop", "review"] * 2 + _RARE):
                case "send":
                    self.send(to)
                case "withdraw":
                    self.withdraw(tree)
                case "stop":
                    self.post(to, StopRequested(self.rng.choice(["stopped", "interrupted"])))
                case "^Z":
                    self.world.suspend(5)
                case "review":
                    self.review()
                case _:
                    running.cancel()
                    break
        await asyncio.wait([running])
        if not running.cancelled():
            running.result()
        return not running.cancelled()

    def prompt(self):
        kind = self.rng.choice(["message"] * 3 + ["slash"] * 2 + ["btw"] * 2)
        if kind == "message":
            return self.world.mark("message"), (ports.IMAGE,) * self.world.chance(0.3)
        btw = f"/btw {self.world.mark('aside')}"
        return btw if kind == "btw" else self.rng.choice(_SLASH_COMMANDS), ()

    def post(self, to, fact):
        return inboxes.Inboxes(self.writer).post(to, fact)

    def send(self, to=None):
        (text, images), to = self.prompt(), to or self.root
        message = MessageSent(text, follow_up=self.world.chance(0.3), images=images)
        self.sent.append((to, self.post(to, message)))

    def withdraw(self, tree):
        if not self.sent:
            return
        to, message = self.sent.pop()
        self.post(to, MessageWithdrawn(message))
        # A delivery that is staged and not yet committed came first too.
        staged = tree.agents[to].journals.session.staged if to in tree.agents else ()
        if all(getattr(record.fact, "message", None) != message for record in staged):
            self.seen.withdrawn.add(message)

    @property
    def stream(self):
        return session_stream(self.log.store_id, self.root)

    def rewind(self):
        whole = list(history(self.log, self.stream))
        point = whole[point_at(whole, self.rng.choice(whole).position)].id
        files = self.rng.choice([None, ports.CHANGED_FILES])
        journals = Journals(self.writer, self.root, rewinds_to=[point])
        journals.do(runs.Recover())
        unread = inboxes.pending(self.log, self.root, journals.state.inbox)
        journals.do(rewind.Rewind(point, files, ["a.txt"] * self.world.chance(0.3), unread))
        journals.do(rewind.FinishRewind({"b.txt": "it is locked"} if self.world.slips() else {}))
        journals.commit()

    def fork(self):
        point = self.rng.choice(list(history(self.log, self.stream))).id
        self.root, self.sent = self.world.new_id()[:16], []
        journals = Journals(self.writer, self.root, point)
        start = SessionStarted(self.root, self.root, journals.state.setup, continues=point)
        journals.do(setup.StartFork(start, from_import=False))
        journals.do(runs.Recover(why="the session was forked"))
        if self.world.chance(0.5):
            journals.do(CopyCheckpoint(WorkspaceCheckpointed("end", point, (), 0, 0), point))
            journals.do(setup.MoveWorkspace("/old"))
        else:
            journals.do(rewind.ShareLaterFiles())
        journals.commit()

    def refine(self, command):
        """A person's command may be refused, as when its refinement is in another state."""
        with suppress(RefoldError):
            return self.writer.transact(
                self.harness, lambda: stage_refinement(self.harness, command)
            )

    def review(self):
        known, id_ = self.harness.catch_up().refinements, new_refinement_id(self.world)
        if not (changing := [made for made in known.values() if made.proposal.changes]):
            return
        undecided = [made for made in changing if made.decided_at is None]
        made = self.rng.choice(undecided or changing)
        first, spare = made.proposal.changes[0], new_refinement_id(self.world)
        wording = {first.id: {"content": self.world.new_id()}}
        if made.status == "held":
            choices = [verdicts.Approve(made.id, PERSON), verdicts.Reject(made.id, PERSON, "No.")]
        else:
            choices = [
                rollbacks.RollBack(id_, PERSON, made.id),
                verdicts.Promote(id_, PERSON, made.id, scope_at("global", self.state.scopes)),
            ]
        if made.status == "applied":
            choices += [
                verdicts.SeeEdits((made.id,), PERSON, first.key),
                rollbacks.UndoEdits(id_, PERSON, (made.id,), (first.key,)),
            ]
        choices += [
            amendments.Amend(id_, PERSON, made.id, spare, reword=wording),
            imports.Import(replace(made.proposal, refinement=id_)),
        ]
        command = self.rng.choice(choices)
        if self.refine(command) and isinstance(command, verdicts.Approve):
            self.seen.approved |= marks_of(made)

    @property
    def state(self):
        return self.seen.states[self.stream]

    def tidy(self):
        """Tidy proposes to delete an entry that a person then changes, and asks a model of it."""
        scopes, written = self.state.scopes, self.world.lesson()
        self.seen.approved |= {*LESSON.findall(written["content"])}
        edits = [
            ("user", Edit(**written)),
            ("tidy", Edit("delete", "memory", written["id"], reason="Unused.")),
            ("user", Edit("update", "memory", written["id"], title="Needed")),
        ]
        for actor, edit in edits:
            id_, scope = new_refinement_id(self.world), scope_at("project", scopes)
            self.refine(Propose(id_, Origin(actor, "/w"), scope, scopes, (edit,), review="manual"))
        for id_ in tidy.outdated(self.harness.state):
            self.refine(tidy.Withdraw(id_, Origin("tidy", "/w")))

        async def ask(tree):
            journals = tree.top.journals
            journals.do(runs.StartRun())
            journals.do(AskAboutEntries(self.harness.state.visible(scopes)))
            await tree.top.models.complete(journals.session.last_event)
            journals.do(runs.CancelRun(runs.Ending()))

        root, self.root = self.root, self.world.new_id()[:16]
        journals = Journals(self.writer, self.root)
        journals.do(setup.StartSession(SessionStarted(self.root, self.root, _SETUP)))
        journals.commit()
        self.process(ask)
        self.root = root

    def schedule(self):
        """The daemon's part: a tick puts a message in the inbox."""
        stream, id_ = LiveStream(self.writer, self.root), self.world.new_id()[:12]
        added = ScheduleAdded(id_, self.root, self.world.mark("message"), 600.0)
        for command in (
            live.RequestWorker(None),
            live.StartWorker(1),
            live.AddSchedule(added, True),
        ):
            stream.do(command)
        stream.transact(lambda state: stream.tick(state.timers[id_]))
        stream.do(self.rng.choice([live.LoseWorker(1.0), live.ReleaseWorker("idle")]))
        stream.do(
            self.rng.choice([live.CancelSchedule(id_, True), live.CancelSchedulesOf(self.root)])
        )

    def finish(self):
        """With no more trouble and no limit, the session must get to the end of all its work."""
        self.world.trouble = self.world.cells_left = 0

        async def last(tree):
            tree.top.journals.do(setup.Configure(replace(_SETUP, rules=("Be brief.",)), Autonomy()))
            for child in tree.children_of(tree.top):
                self.post(child.state.id, MessageSent("Finish"))
            tree.top.dismiss(tree.top.stop_requests())
            tree.top.begin(UserMessage("Finish"))
            await tree.run()

        trees = (self.process(last) for _ in range(10))
        tree = next(tree for tree in trees if tree.top.state.run.status in ("done", "paused"))
        self.seen.at_the_end(self.stream)
        left = inboxes.unread(self.log, self.root, tree.top.state.inbox)
        self.seen.require(not left, DELIVERY, "the inbox still has events")
        self.replay()

    def replay(self):
        log = self.log
        lessons = list(log.read(harness_stream(log.store_id)))
        for stream in filter(session_of, [*self.seen.states]):
            past = session.fold(session.expecting(targets_of(log, stream)), inherited(log, stream))
            found = replay_session(past, log.read(stream), lessons, ports.body_of)
            self.seen.require(found.divergence is None, FOLD, f"a replay has {found.divergence}")
