"""Switches the simulation of CUDA graphs on for one test, and counts its captures and replays."""

from raysearch._trainable.fast.graphs import SimulatedGraphs


class CountedGraphs(SimulatedGraphs):
    recorded = replayed = 0

    def record(self, run):
        result, replay = super().record(run)
        self.recorded += 1

        def counted():
            self.replayed += 1
            replay()

        return result, counted


def use_tapes(monkeypatch):
    graphs = CountedGraphs()
    monkeypatch.setattr("raysearch._trainable.fast.capture.graphs_for", lambda device: graphs)
    return graphs
