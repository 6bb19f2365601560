"""A member must not depend on its company, down to the last bit: training magnifies rounding."""

import numpy as np
import pytest
import torch

from gandalf_explain import GandalfClassifier, GandalfRegressor, make_synthetic
from gandalf_explain.gandalf.masks import MASK_FUNCTIONS
from gandalf_explain.gandalf.passes import Activations
from gandalf_explain.gandalf.training import Trainer


@pytest.fixture
def one_thread():
    before = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(before)


@pytest.mark.parametrize("classes", [0, 2, 5])
@pytest.mark.parametrize("masking", ["gates", "all"])
def test_a_member_alone_equals_itself_among_others(one_thread, classes, masking):
    X, y, _ = make_synthetic("linear", n_rows=301, categorical_share=0.5, random_state=0)
    kind, y = (GandalfClassifier, y.rank() % classes) if classes else (GandalfRegressor, y)
    options = {"masking": masking, "n_stages": 2, "hidden_width": 7, "dropout": 0.1}
    options |= {"max_epochs": 3, "early_stopping": False, "device": "cpu", "random_state": 0}
    few, many = (kind(n_members=n, **options).fit(X, y).network_.state_dict() for n in (1, 3))
    for name, weights in few.items():
        assert torch.equal(weights[0], many[name][0]), name


@pytest.mark.parametrize(
    ("masking", "mask_function"), [("all", "t-softmax"), *(("gates", f) for f in MASK_FUNCTIONS)]
)
def test_members_on_two_threads_equal_one_on_a_single_thread(
    one_thread, masking, mask_function, monkeypatch
):
    monkeypatch.setattr("gandalf_explain.gandalf.fitting.calibrate", lambda *_: None)
    X, y, _ = make_synthetic("linear", n_noise=15, n_rows=2_001, random_state=0)
    options = {"mask_function": mask_function, "n_stages": 3, "max_epochs": 2, "device": "cpu"}
    options["masking"] = masking
    alone = GandalfRegressor(n_members=1, random_state=0, **options).fit(X, y).network_
    torch.set_num_threads(2)
    together = GandalfRegressor(n_members=3, random_state=0, **options).fit(X, y).network_
    for name, weights in alone.state_dict().items():
        assert torch.equal(weights[0], together.state_dict()[name][0]), name


def test_the_pilot_and_the_calibration_do_not_depend_on_the_threads(one_thread):
    X, y, _ = make_synthetic("linear", n_noise=15, n_rows=2_001, random_state=0)
    model = GandalfRegressor(n_members=4, n_stages=3, max_epochs=3, device="cpu", random_state=0)
    alone = model.fit(X, y).predict(X)
    torch.set_num_threads(2)
    np.testing.assert_allclose(model.fit(X, y).predict(X), alone, atol=1e-5)


@pytest.mark.skipif(not torch.backends.openmp.is_available(), reason="the limit is OpenMP's")
@pytest.mark.parametrize(("batch_size", "expected"), [(32, 1), (256, 2)])
def test_only_small_steps_keep_to_one_thread_and_the_setting_survives(
    one_thread, monkeypatch, batch_size, expected
):
    X, y, _ = make_synthetic("linear", n_rows=400, random_state=0)
    seen = []

    def interrupted(*_):
        seen.append(torch.get_num_threads())
        raise KeyboardInterrupt

    torch.set_num_threads(2)
    monkeypatch.setattr(Trainer, "run_epoch", interrupted)
    with pytest.raises(KeyboardInterrupt):
        GandalfRegressor(batch_size=batch_size, device="cpu").fit(X, y)
    assert (seen, torch.get_num_threads()) == ([expected], 2)


@pytest.mark.parametrize("threads", [1, 2, 3, 7])
@pytest.mark.parametrize("rows", [37, 1_001, 2_503])
def test_a_sigmoid_rounds_alike_wherever_the_number_lies(one_thread, threads, rows):
    torch.set_num_threads(threads)
    numbers = torch.linspace(-6, 6, 101)[None, :, None]
    buffer = Activations(numbers, 1, 101, rows)
    for shift in range(0, 101, 10):
        buffer.sigmoid(numbers.roll(shift), torch.ones(1, 1, rows))
        whole_steps = numbers.roll(shift).repeat(1, 1, 64).sigmoid()
        assert torch.equal(buffer.values, whole_steps[..., :1].expand(-1, -1, rows))


def test_activations_equal_numpys_even_far_out():
    x = torch.tensor([[[-1e4, -100.0, -3.0, -1e-3, 0.0, 0.5, 20.0, 100.0, 1e4]]])
    weights, tanh = torch.ones(1, 1, 1), np.tanh(x.double().numpy())
    buffer = Activations(x, *x.shape)
    buffer.values.fill_(torch.nan)
    buffer.tanh(weights, x)
    np.testing.assert_allclose(buffer.values, tanh, atol=2e-7)
    buffer.sigmoid(weights, 2 * x)
    np.testing.assert_allclose(buffer.values, (1 + tanh) / 2, atol=2e-7)
