#include "subject.h"

namespace shop
{
template <typename T> struct Cart {
	FRAME static void total(T)
	{
		outer();
		KEEP_FRAME();
	}
};
} // namespace shop

int main()
{
	shop::Cart<int>::total(1);
	return 0;
}
