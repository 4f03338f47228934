"""The protocol alone: right under dropouts, and closed to a coordinator that lies."""

import itertools
import random

import pytest
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.secure.sums import AUTHORITY, ENCODING, RUN, STAGES, Sum, peers_of
from wire.errors import ProtocolError
from wire.secure import masks, shamir
from wire.secure.collector import SumFailed
from wire.secure.graph import MOST_COMPLETE, Graph, reach_for
from wire.secure.identity import OPEN_AUTHORITY, Peers, _announced, issue
from wire.secure.messages import Confirm, Deal, MaskInput, Unmask, to_bitmap
from wire.secure.party import Party


def check_sum(size, drops, seed=0):
    run, draw = Sum(peers_of(size)), random.Random(seed)
    drops = {run.names[position]: stage for position, stage in drops.items()}
    values = {name: draw.getrandbits(200) for name in run.names}
    total = run.run({name: value.to_bytes(32, "little") for name, value in values.items()}, drops)
    counted = [name for name in run.names if drops.get(name) not in ("deal", "mask")]
    assert int.from_bytes(total, "little") == sum(values[name] for name in counted)
    assert run.collector.survivors == set(counted)


@settings(max_examples=15)
@given(st.data(), st.integers(3, 11))
def test_the_sum_is_right_with_30_percent_dropping_at_any_stages(data, size):
    count = int(0.3 * size)
    places = st.integers(0, size - 1)
    check_sum(
        size, data.draw(st.dictionaries(places, st.sampled_from(STAGES), min_size=count, max_size=count))
    )


@pytest.mark.long
@pytest.mark.parametrize("size", [30, MOST_COMPLETE, MOST_COMPLETE + 1, 120])
@pytest.mark.parametrize("stage", [*STAGES, "mixed"])
def test_large_cohorts_survive_30_percent(size, stage):
    draw = random.Random(size)
    dropped = draw.sample(range(size), int(0.3 * size))
    check_sum(size, {place: draw.choice(STAGES) if stage == "mixed" else stage for place in dropped})


def test_a_sparse_graph_sums_too(monkeypatch):
    monkeypatch.setattr("wire.secure.graph.MOST_COMPLETE", 8)
    monkeypatch.setattr("wire.secure.graph.reach_for", lambda size: 4)
    check_sum(20, dict(enumerate(STAGES)))
    assert len(Sum(peers_of(20)).parties["d000"].sealed) == 8 * 48


def test_neighbours_grow_with_the_logarithm_and_survive_random_dropouts():
    assert reach_for(65) < reach_for(200) < reach_for(1000) < 70
    names = [f"d{number:03}" for number in range(300)]
    graph, draw = Graph(names, 3, b"seed"), random.Random(0)
    assert all(
        names[0] in graph.neighbours(other, graph.point) for other in graph.neighbours(names[0], graph.point)
    )
    assert all(graph.is_enough(set(draw.sample(names, 210))) for _ in range(50))
    assert not graph.is_enough(set(names) - set(graph.neighbours(names[0], graph.point)))


@pytest.mark.parametrize("stage", STAGES)
def test_below_the_threshold_nothing_is_unmasked(stage):
    with pytest.raises(SumFailed, match="only 6 of 10"):
        check_sum(10, {0: "mask" if stage == "confirm" else stage, 1: stage, 2: stage, 3: stage})


@settings(max_examples=25)
@given(st.integers(0, shamir.PRIME - 1), st.integers(2, 6), st.randoms())
def test_any_threshold_of_shares_recovers_a_secret_and_fewer_do_not(secret, threshold, draw):
    points = draw.sample(range(1, 1000), 8)
    shares = draw.sample(list(zip(points, shamir.share(secret, threshold, points), strict=True)), threshold)
    assert shamir.recover(dict(shares)) == secret
    assert shamir.recover(dict(shares[1:])) != secret


def test_masks_are_fresh_and_cover_every_byte():
    peers, zeros = peers_of(3), bytes(4096)
    runs = [Sum(peers, serial) for serial in (1, 2)]
    for run in runs:
        run.deal()
        run.mask(dict.fromkeys(run.names, zeros))
    for one, other in itertools.combinations(
        [zeros, *(m.value for run in runs for m in run.masked.values())], 2
    ):
        assert sum(a == b for a, b in zip(one, other, strict=True)) < 50  # 16 by chance


def test_a_late_input_stays_masked_although_its_key_is_recovered():
    run = Sum(peers_of(4))
    run.run(dict.fromkeys(run.names, bytes(8)), {"d000": "mask"})
    key, left = masks.pairing_key(run.collector._secret_of("d000")), run.masked["d000"].value
    assert key.public_key().public_bytes_raw() == run.parties["d000"].key
    pairs = sum(masks.pair_mask("d000", key, name, run.parties[name].key, 8) for name in run.names[1:])
    own = masks.own_mask(run.parties["d000"]._own_secret, 8)
    assert masks.wrapped(int.from_bytes(left, "little") - pairs, 8) == own != 0


def masked_sum(size=4, **options):
    run = Sum(peers_of(size))
    run.deal()
    run.mask(**options)
    return run


def confirmation(run, name, survivors):
    vouchers = b"".join(run.collector._vouchers[other][name] for other in survivors if other != name)
    return Confirm(to_bitmap(survivors, run.names), vouchers)


def test_a_device_never_gives_both_kinds_of_share():
    run = masked_sum()
    party, unmask = run.parties["d001"], run.collector.ask_to_unmask()["d001"]
    party.unmask(unmask)
    with pytest.raises(ProtocolError, match="one kind of share"):
        party.confirm(confirmation(run, "d001", run.names[1:]))

    party, unmask = run.parties["d002"], run.collector.ask_to_unmask()["d002"]
    party.confirm(confirmation(run, "d002", run.names[1:]))
    with pytest.raises(ProtocolError, match="must first be confirmed"):
        party.unmask(unmask)
    with pytest.raises(ProtocolError, match="one kind of share"):
        party.unmask(unmask)


def test_a_dealing_cannot_be_played_again_for_the_other_kind():
    peers = peers_of(3)
    first = Sum(peers)
    with pytest.raises(ProtocolError, match="dealt before"):
        Sum(peers)
    first.deal()
    with pytest.raises(ProtocolError, match="did not deal these shares"):
        Sum(peers, serial=2).parties["d000"].mask(first.mask_requests()["d000"], bytes(8))


def test_devices_told_of_different_survivors_give_no_share():
    run = masked_sum(7)
    told = {name: run.names[1:] if name > "d002" else run.names[:-1] for name in run.names[1:]}
    confirmed = {name: run.parties[name].confirm(confirmation(run, name, told[name])) for name in told}
    others = [name for name in told if name != "d005"]
    # Each device's vouchers are in the order of the survivors that it was told of.
    places = {name: [other for other in told[name] if other != name].index("d005") for name in others}
    vouchers = b"".join(confirmed[name].vouchers[8 * places[name] :][:8] for name in others)
    with pytest.raises(ProtocolError, match="d001 was told something else"):
        run.parties["d005"].unmask(Unmask(to_bitmap(told, run.names), vouchers))


@pytest.mark.parametrize("change", ["exact", "encoding"])
def test_a_device_given_other_terms_is_noticed(change):
    run = Sum(peers_of(3))
    run.deal()
    for name, request in run.mask_requests().items():
        other = {"exact": True, "encoding": replace(request.encoding, total_weight=10**9)}[change]
        request = replace(request, **{change: other}) if name == "d000" else request
        run.collector.add_masked(name, run.parties[name].mask(request, bytes(8)))
    for name, request in run.collector.ask_to_unmask().items():
        with pytest.raises(ProtocolError, match="was told something else"):
            run.parties[name].unmask(request)


def test_a_device_asked_another_question_masks_nothing():
    run = Sum(peers_of(3), questions={"d000": b"a model made to single it out"})
    run.deal()
    for name, request in run.mask_requests().items():
        with pytest.raises(ProtocolError, match="did not deal these shares"):
            run.parties[name].mask(request, bytes(8))


def test_too_few_are_refused_at_every_step():
    with pytest.raises(ProtocolError, match="sums of 3 devices or more"):
        Sum(peers_of(2), minimum=2)
    peers = peers_of(4)
    with pytest.raises(ProtocolError, match="sums of 5 devices or more"):
        Party(peers["d000"], Deal(1, sorted(peers), 3, []), b"", minimum=5)
    with pytest.raises(ProtocolError, match="name each device once"):
        Party(peers["d000"], Deal(1, ["d000", "d001", "d001"], 3, []), b"")
    run = Sum(peers)
    run.deal()
    request = replace(run.mask_requests()["d000"], members=to_bitmap(run.names[:2], run.names))
    with pytest.raises(ProtocolError, match="too few"):
        run.parties["d000"].mask(request, bytes(8))
    run = masked_sum()
    with pytest.raises(ProtocolError, match="too few"):
        run.parties["d000"].confirm(confirmation(run, "d000", run.names[:2]))


def test_an_exact_sum_cannot_lose_a_device():
    run = masked_sum(exact=True)
    with pytest.raises(ProtocolError, match="will not confirm"):
        run.parties["d000"].confirm(confirmation(run, "d000", run.names[:3]))


def test_only_cards_of_the_fleet_and_the_run_are_believed():
    own, honest = peers_of(2).values()
    invented = Peers("d001", RUN, issue(OPEN_AUTHORITY, "d001")).card
    for card in (
        invented,
        replace(honest.card, channel=invented.channel),
        replace(honest.card, name="d002"),
        Peers("d001", "feedbeef", issue(AUTHORITY, "d001")).card,
    ):
        with pytest.raises(ProtocolError, match="not that of an enrolled board"):
            own.meet(card)
    own.meet(honest.card)


def test_a_board_that_repeats_another_s_key_does_not_cancel_that_one_s_mask():
    """d000 sides with the coordinator. d001 adds one pair mask and subtracts the other."""
    peers = peers_of(4)
    run = Sum(peers)
    accomplice, target, honest, _ = run.parties.values()
    repeated = peers["d000"].channel("d001").seal(bytes(32), honest.key, accomplice._id)
    dealings = honest.key + repeated + honest.key + honest.sealed[48:96]
    masked = target.mask(MaskInput(to_bitmap(run.names[:3], run.names), False, dealings, ENCODING), bytes(8))
    assert int.from_bytes(masked.value, "little") != masks.own_mask(target._own_secret, 8)


def test_a_card_that_repeats_another_s_channel_key_gets_a_channel_of_its_own():
    """Or two shares would be sealed under one key and nonce."""
    own, honest, accomplice = peers_of(3).values()
    signer = Ed25519PrivateKey.from_private_bytes(issue(AUTHORITY, "d002").key)
    signature = signer.sign(_announced(RUN, "d002", honest.card.channel))
    own.meet(honest.card)
    own.meet(replace(accomplice.card, channel=honest.card.channel, signature=signature))
    one, other = own.channel("d001"), own.channel("d002")
    assert one.seal(bytes(32), bytes(32), b"") != other.seal(bytes(32), bytes(32), b"")
    assert one.vouch(b"view") != other.vouch(b"view")


def test_invented_names_cannot_put_a_small_fleet_on_the_ring():
    names = [f"d{number:03}" for number in range(MOST_COMPLETE + 1)]
    graph = Graph(names, 3, b"1")
    invented = min(set(names) - set(graph.holders("d000", names)))
    peers = peers_of(len(names))
    cards = [peers[name].card for name in names[1:] if name != invented]
    with pytest.raises(ProtocolError, match=f"no key was given for {invented}"):
        Party(peers["d000"], Deal(1, names, 3, cards), b"")
    Party(peers["d000"], Deal(2, names, 3, [peers[invented].card]), b"")
