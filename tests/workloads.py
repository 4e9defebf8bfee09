"""Work for Debian's own programs. Each command takes a few seconds of CPU."""

PYTHON = '''
import json, re, sys, time
def tree(depth):
    return {"name": f"n{depth}", "kids": [tree(depth - 1) for _ in range(3)] if depth else []}
def work():
    text = json.dumps(tree(5))
    return sorted(re.findall(r"n\\d", text)), json.loads(text)
while time.process_time() < float(sys.argv[1]):
    work()
'''

CPP = '''
#include <algorithm>
#include <iostream>
#include <map>
#include <regex>
int main(int count, char **words) {
    std::map<std::string, std::vector<int>> found;
    std::regex pattern(words[1]);
    for (std::string line; std::getline(std::cin, line);)
        if (std::regex_search(line, pattern))
            found[line].push_back(count);
    for (auto &entry : found)
        std::sort(entry.second.begin(), entry.second.end());
}
'''

PERL = '''
my %seen;
until ((times)[0] > 3) {
    my @words = map { sprintf "w%05d", rand 50000 } 1 .. 2000;
    $seen{$_}++ for grep { /[13579]\\d$/ } sort { $b cmp $a } @words;
}
'''

REDIS = ("redis-server --port 0 --unixsocket redis.sock --save '' >/dev/null & "
         "until [ -S redis.sock ]; do sleep 0.1; done; "
         "redis-benchmark -s redis.sock -q -n 60000 -r 10000 -t set,get,lpush,zadd,hset; "
         "redis-cli -s redis.sock shutdown; wait")

WORKLOADS = {
    "python3": "exec /usr/bin/python3 work.py 3",
    "g++": "exec g++ -O2 -c work.cpp",
    "clang": "exec clang++ -O2 -c work.cpp",
    "xz": "head -c 7M /usr/bin/python3 | xz -T2 -6 >/dev/null",
    "openssl": "exec openssl speed -seconds 1 -bytes 4096 sha256 aes-128-cbc rsa2048 2>&1",
    "perl": "exec perl work.pl",
    "redis": REDIS,
}

# Takes the seconds of CPU to use.
STEADY = "exec /usr/bin/python3 work.py {}"


def prepare(space):
    for name, text in {"work.py": PYTHON, "work.cpp": CPP, "work.pl": PERL}.items():
        (space.folder / name).write_text(text)
