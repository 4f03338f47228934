"""One sum between real parties and a real collector, with no link between them."""

from wire.secure.collector import Collector
from wire.secure.identity import Peers, issue
from wire.secure.messages import Deal, Dealt, Encoding
from wire.secure.party import Party

AUTHORITY, RUN = bytes(range(32)), "0123abcd"
ENCODING = Encoding(1, [], [], 0, 0)
STAGES = ("deal", "mask", "confirm", "unmask")


def peers_of(size, authority=AUTHORITY):
    names = [f"d{number:03}" for number in range(size)]
    return {name: Peers(name, RUN, issue(authority, name)) for name in names}


class Sum:
    def __init__(self, peers, serial=1, minimum=3, questions=None):
        self.names = sorted(peers)
        self.collector = Collector(Deal(serial, self.names, minimum, []))
        self.parties = {}
        for name, own in peers.items():
            cards = [peers[other].card for other in self.collector.graph.acquaintances(name)]
            deal = Deal(serial, self.names, minimum, cards)
            self.parties[name] = Party(own, deal, (questions or {}).get(name, b"question"))

    def deal(self, without=()):
        for name, party in self.parties.items():
            if name not in without:
                self.collector.add_dealt(name, Dealt(party.key, party.sealed))

    def mask_requests(self, size=8, exact=False):
        return self.collector.ask_to_mask(self.collector.dealers, exact, ENCODING, size)

    def mask(self, inputs=None, without=(), exact=False):
        inputs = inputs or dict.fromkeys(self.names, bytes(8))
        requests = self.mask_requests(len(inputs[self.names[0]]), exact)
        self.masked = {
            name: self.parties[name].mask(request, inputs[name]) for name, request in requests.items()
        }
        for name in self.masked.keys() - set(without):
            self.collector.add_masked(name, self.masked[name])

    def confirm(self, without=()):
        for name, request in self.collector.ask_to_confirm().items():
            if name not in without:
                self.collector.add_confirmed(name, self.parties[name].confirm(request))

    def unmask(self, without=()):
        for name, request in self.collector.ask_to_unmask().items():
            if name not in without:
                self.collector.add_shares(name, self.parties[name].unmask(request))

    def run(self, inputs, drops):
        """`drops`: the stage at which each device falls silent."""

        def gone(stage):
            return {name for name, at in drops.items() if STAGES.index(at) <= STAGES.index(stage)}

        self.deal(gone("deal"))
        self.mask(inputs, gone("mask"))
        self.confirm(gone("confirm"))
        self.unmask(gone("unmask"))
        return self.collector.total()
