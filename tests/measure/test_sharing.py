import random

import pytest

from whobroke.measure.sharing import Grown, Round


@pytest.mark.parametrize("seed", range(20))
def test_each_keeps_its_own_pieces_and_those_given_the_same_stay_one(seed):
    chance = random.Random(seed)
    grown, given = [Grown(bytearray(), 0)] * 12, [()] * 12
    for _ in range(6):
        extended, pieces = Round().extended, [chance.randbytes(chance.randint(1, 4)) for _ in range(2)]
        for number in chance.sample(range(12), 12):
            if piece := chance.choices([*pieces, None], [8, 1, 1])[0]:
                grown[number], given[number] = extended(grown[number], piece), (*given[number], piece)
    assert [each.buffer[: each.size] for each in grown] == [b"".join(each) for each in given]
    assert len(set(map(id, grown))) == len(set(given))
