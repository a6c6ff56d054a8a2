import platform

import pytest


@pytest.fixture
def new_card(monkeypatch):
    """Puts an emulated card in the machine."""
    if platform.libc_ver()[0] != "glibc":
        pytest.skip("the emulated card needs Linux and glibc")
    from emulated_card import EmulatedCard

    cards = []

    def new_card(**properties):
        cards.append(EmulatedCard(**properties).install(monkeypatch))
        return cards[-1]

    yield new_card
    assert not [error for card in cards for error in card.exceptions]


@pytest.fixture
def card(new_card):
    return new_card()
