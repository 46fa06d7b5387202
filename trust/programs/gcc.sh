cat > main.cpp <<'END'
#include <bits/stdc++.h>
int main() { std::cout << std::regex_replace("millpond", std::regex("l+"), "L") << '\n'; }
END
g++ -O2 -flto=2 -frandom-seed=0 main.cpp -o main
./main && sha256sum main
