from clgemm.bench import probes


def test_the_probes_give_figures_that_hardware_could(queue):
    assert 1e6 < probes.read_bandwidth(queue, 2**22) < 1e14
    assert 1e6 < probes.copy_bandwidth(queue, 2**22) < 1e14
    assert 1e-7 < probes.launch_latency(queue) < 1
