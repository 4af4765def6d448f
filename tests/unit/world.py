"""The engine on virtual time, among stand-ins for the API server and kube-scheduler."""

import copy
from collections import deque
from datetime import UTC, datetime
from itertools import count
from random import Random

from extender.engine import effects
from extender.engine.binding import Outcome
from extender.engine.engine import Engine
from extender.model.node import node_from_manifest
from extender.model.pod import pod_from_manifest
from extender.model.related import Budget
from extender.model.selectors import equal_to
from extender.sandbox.audit import audit
from extender.settings.schema import Settings
from extender.workloads.manifests import card_uuid, pod

GIB = 1024
RACK = "example.com/rack"


def share(name, gib, *, priority=0, spec=None, **more):
    return pod(
        name, gpus=1, gpu_memory=gib * GIB, spec={"priority": priority, **(spec or {})}, **more
    )


def whole(name, gpus=1, *, priority=0, spec=None, **more):
    return pod(name, gpus=gpus, spec={"priority": priority, **(spec or {})}, **more)


def member(gang, index, size, gpus=1, *, annotations=None, **more):
    return whole(
        f"{gang}-{index}",
        gpus,
        labels={"scheduling.x-k8s.io/pod-group": gang},
        annotations={"kubestow.io/group-size": str(size), **(annotations or {})},
        **more,
    )


def owned(manifest, controller, kind="ReplicaSet"):
    owner = {"kind": kind, "name": controller, "uid": f"uid-{controller}", "controller": True}
    manifest["metadata"]["ownerReferences"] = [owner]
    return manifest


class World:
    def __init__(self, *nodes, **config):
        self.now = 1_700_000_000.0
        self.settings = Settings.model_validate(config)
        self.nodes, self.pods, self.plans = {}, {}, {}
        self.woken, self.evicted, self.events, self.answers = [], [], [], {}
        self.refuse_evictions = set()
        self.held = None  # a list while binds are to be kept in flight
        self._versions = count(1)
        self.restart(resume=False)
        for node in nodes:
            self.put_node(node)
        self.engine.resume()

    def restart(self, *, resume=True):
        self.effects = deque()
        self.engine = Engine(
            self.settings,
            clock=lambda: self.now,
            random=Random(next(self._versions)),
            emit=self.effects.append,
        )
        self.state, self.ledger = self.engine.state, self.engine.state.ledger
        for node in self.nodes.values():
            self.engine.put_node(node_from_manifest(node))
        for name in self.pods:
            self.engine.put_pod(self.read(name))
        for name, plan in self.plans.items():
            self.engine.put_plan(name, plan)
        if resume:
            self.engine.resume()

    def put_node(self, node):
        self.nodes[node["metadata"]["name"]] = node
        self.engine.put_node(node_from_manifest(node))

    def budget(self, allowed, **labels):
        self.engine.put_related(Budget("uid-budget", "default/budget", equal_to(labels), allowed))

    def read(self, name):
        return pod_from_manifest(self.pods[name])

    def uid(self, name):
        return self.pods[name]["metadata"]["uid"]

    def create(self, *manifests):
        for manifest in map(copy.deepcopy, manifests):
            metadata = manifest["metadata"]
            metadata["uid"] = f"uid-{metadata['name']}-{next(self._versions)}"
            metadata["creationTimestamp"] = self._stamp(self.now)
            manifest.setdefault("status", {})
            self.pods[metadata["name"]] = manifest
            self.publish(metadata["name"])
        return [manifest["metadata"]["name"] for manifest in manifests]

    def running(self, manifest, node, card=None):
        manifest["spec"]["nodeName"] = node
        manifest["status"] = {"phase": "Running"}
        if card is not None:
            memory = manifest["spec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpumem"]
            devices = f"{card_uuid(node, card)},NVIDIA,{memory},0:;"
            manifest["metadata"]["annotations"]["hami.io/vgpu-devices-allocated"] = devices
        self.create(manifest)

    def publish(self, name):
        self.pods[name]["metadata"]["resourceVersion"] = str(next(self._versions))
        self.engine.put_pod(self.read(name))

    def turn_down(self, name):
        condition = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}
        self.pods[name]["status"]["conditions"] = [condition]
        self.publish(name)

    def terminate(self, name):
        self.pods[name]["metadata"]["deletionTimestamp"] = self._stamp(self.now + 30)
        self.publish(name)

    def delete(self, *names):
        for name in names:
            self.engine.remove_pod(self.pods.pop(name)["metadata"]["uid"])

    def filter(self, name, nodes=None):
        return self.engine.filter(self.read(name), list(self.nodes if nodes is None else nodes))

    def reasons(self, name, nodes=None):
        answer = self.filter(name, nodes)
        assert not answer.passed
        return {*answer.unresolvable.values(), *answer.resolvable.values()}

    def schedule(self, name, nodes=None):
        """One attempt of kube-scheduler's. Returns the node that filter gave."""
        passed = self.filter(name, nodes).passed
        if passed:
            self.engine.bind(self.uid(name), passed[0])
        else:
            self.turn_down(name)
        self.settle()
        return passed[0] if passed else None

    def submit(self, *manifests):
        return [self.schedule(*self.create(manifest)) for manifest in manifests]

    def answer_wake_ups(self, offers=None):
        """kube-scheduler retries each woken pod. `offers` names the nodes for some of them."""
        for _ in range(10_000):
            self.settle()
            if not self.woken:
                return
            name = self.woken.pop(0)
            offered = (offers or {}).get(name)
            if name in self.pods and not self.node_of(name) and offered != []:
                self.schedule(name, offered)
        raise AssertionError("the wake-ups never end")

    def node_of(self, name):
        return self.pods[name]["spec"].get("nodeName")

    def placed(self):
        return {name: self.node_of(name) for name in self.pods if self.node_of(name)}

    def place_in_queue(self, name):
        return self.state.waiters[self.uid(name)].entry.place.value

    def overbooked(self):
        return audit(list(self.nodes.values()), list(self.pods.values())).overbooked

    def advance(self, seconds):
        for _ in range(int(seconds)):
            self.now += 1
            self.engine.flush_backoff_q_completed()
            if self.now % 30 == 0:
                self.engine.flush_unschedulable_q_leftover()
            self.engine.tick()
            self.settle()

    def settle(self):
        engine = self.engine
        while self.effects or engine.has_active_pods or engine.has_searches:
            if self.effects:
                self.carry_out(self.effects.popleft())
            elif engine.has_active_pods:
                engine.wake_batch()
            else:
                engine.search_for(1)

    def land(self, bind):
        manifest = self.pods[bind.pod.name]
        manifest["spec"]["nodeName"] = bind.node
        manifest["metadata"]["annotations"].update(bind.steps.annotations)
        manifest["status"] = {"phase": "Running"}

    def carry_out(self, effect):
        engine = self.engine
        match effect:
            case effects.Bind() if self.held is not None:
                self.held.append(effect)
            case effects.Bind():
                self.land(effect)
                engine.bind_finished(effect.pod.uid, Outcome.BOUND)
                self.publish(effect.pod.name)
            case effects.AnswerBind():
                self.answers[effect.uid] = effect.error
            case effects.Wake() if engine.awaits_wake(effect.pod.uid):
                engine.wake_sent(effect.pod.uid)
                self.woken.append(effect.pod.name)
            case effects.Work():
                engine.work_finished(effect, effect.job.run())
            case effects.Notify():
                self.events.append((effect.pod.name, effect.reason))
            case effects.StorePlan():
                self.plans[effect.plan.name] = effect.plan
                engine.plan_stored(effect.plan.name, None)
            case effects.DropPlan():
                self.plans.pop(effect.name, None)
            case effects.Nominate() if effect.pod.name in self.pods:
                self.pods[effect.pod.name]["status"]["nominatedNodeName"] = effect.node
                self.publish(effect.pod.name)
            case effects.Evict() if effect.victim.name in self.refuse_evictions:
                engine.evicted(effect.plan, "429")
            case effects.Evict():
                self.evicted.append(effect.victim.name)
                self.terminate(effect.victim.name)
                engine.evicted(effect.plan, None)
            case effects.Report() if effect.error:
                self.events.append((effect.subject, effect.message))

    @staticmethod
    def _stamp(seconds):
        return datetime.fromtimestamp(int(seconds), UTC).isoformat()
