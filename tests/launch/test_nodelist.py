import pytest

from charmlike.launch.cluster import nodelist
from charmlike.launch.cluster.nodelist import Node
from charmlike.launch.cluster.placement import Cluster, Host
from charmlike.launch.options import UsageError

CHARMRUN = """\
# the lab
cpus 2
group main ++login ann
  host a ++cpus 4 ++bind 0-2,8  # the big one
  shell ssh -p 2222
  host b ++pathfix /home "/my home" ++setup . env.sh; echo a#b ++cpus

group spare
  host c
"""


@pytest.fixture
def read(tmp_path):
    def reading(text, group=None):
        (tmp_path / "list").write_bytes(text.encode())
        return nodelist.merged(nodelist.read(str(tmp_path / "list"), group))

    return reading


@pytest.mark.parametrize(
    "saved",
    [
        str,
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("host ", "HOST\t").replace("group main", "Group  Main").replace("cpus 4", "CPUS\t4"),
        lambda text: text.replace(" ", "\N{NO-BREAK SPACE}"),
    ],
)
def test_charmruns_format(read, saved):
    assert read(saved(CHARMRUN)) == [
        Node("a", 4, "ann", bind=(0, 1, 2, 8)),
        Node("b", 2, "ann", ("ssh", "-p", "2222"), (("/home", "/my home"),), ". env.sh; echo a#b ++cpus"),
    ]
    assert read(saved(CHARMRUN), "spare") == [Node("c", 2)]


@pytest.mark.parametrize(
    "text",
    ["a\nb\na", "a slots=2 max_slots=8\nb slots=1\n", "a:2\nb # last\n", "group lab\nhost a ++cpus 2\nhost b\n"],
    ids=["plain", "openmpi", "mpich", "one-group"],
)
def test_other_formats(read, text):
    assert read(text) == [Node("a", 2), Node("b")]


@pytest.mark.parametrize("line", ["login slots=2", "login  ++cpus 2", "login # the head node\nlogin", "login:2"])
def test_a_host_may_have_a_qualifiers_name(read, line):
    assert read(f"{line}\nb") == [Node("login", 2), Node("b")]


def test_a_comment_sign_in_quotes_is_text(read):
    assert read("a ++pathfix '/x#1' /y # Ann's ++setup") == [Node("a", pathfix=(("/x#1", "/y"),))]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# nothing\n", "names no host"),
        ("a\nhots b\n", "line 2: cannot read 'hots b'"),
        ("host a ++cpu 2", "did you mean ++cpus?"),
        ("a slots=0", "1 or more"),
        ("host a ++pathfix /x", "two paths"),
        ("host a ++login ann\0", "control character"),
        ("host a ++login -v", "not a user's name"),
        ("host\n", "needs a name"),
        ("-oProxyCommand", "not a host's name"),
        ("group x\na\ngroup y\nb", "choose from x, y"),
        ("host a ++bind 0\nhost a ++bind 1", "listed twice"),
    ],
)
def test_a_bad_list_is_explained(read, text, message):
    with pytest.raises(UsageError) as refusal:
        read(text)
    assert message in str(refusal.value)


def test_ranges_keep_their_order():
    nodes = nodelist.expand("z, me@b[09-10,12]:2,r[0-1]n[0-1]")
    assert [node.name for node in nodes] == ["z", "b09", "b10", "b12", "r0n0", "r0n1", "r1n0", "r1n1"]
    assert nodes[1] == Node("b09", 2, "me")


@pytest.mark.parametrize("hosts", ["b[4-1]", "b[1", "a b", ",", "n[1-100000000]"])
def test_a_bad_range_is_refused(hosts):
    with pytest.raises(UsageError):
        nodelist.expand(hosts)


def test_a_path_is_fixed_only_at_a_folders_name():
    node = Node("a", pathfix=(("/home/", "/mnt/home"),))
    assert [node.path(path) for path in ("/home", "/home/x", "/homes")] == ["/mnt/home", "/mnt/home/x", "/homes"]


@pytest.mark.parametrize(
    ("cpus", "pes", "counts"),
    [((1, 1, 1), 2, [1, 1]), ((1, 1, 1), 7, [3, 2, 2]), ((4, 2), 5, [4, 1]), ((4, 2), 13, [9, 4])],
)
def test_pes_are_dealt_out_in_turn(cpus, pes, counts):
    shares = Cluster(tuple(Host(Node(f"n{i}", count), None, False) for i, count in enumerate(cpus))).spread(pes)
    assert [len(share) for _, share in shares] == counts
    assert [pe for _, share in shares for pe in share] == list(range(pes))
